"""Reflects the test's schema with SQLAlchemy, and uses it with the login that the variables name."""

from os import environ

from sqlalchemy import URL, MetaData, Table, create_engine, exc, select, text
from sqlalchemy.ext.automap import automap_base
from sqlalchemy.orm import Session

engine = create_engine(
    URL.create(
        "mysql+pymysql",
        environ["MYSQL_USER"],
        environ["MYSQL_PWD"],
        environ["MYSQL_HOST"],
        int(environ["MYSQL_TCP_PORT"]),
        environ["MYSQL_DATABASE"],
    )
)
metadata = MetaData()
metadata.reflect(engine)
metadata.reflect(engine, schema="audit-log")
big_lines = Table("BigLines", metadata, autoload_with=engine)
base = automap_base(metadata=metadata)
base.prepare()
Customer, OrderLine, Event = base.classes.Customer, base.classes.OrderLine, base.classes.Event


def refusal(statement):
    try:
        with engine.begin() as connection:
            connection.execute(statement)
    except exc.DBAPIError as error:
        return error.orig.args[0]


with Session(engine) as session:
    ada = Customer(FullName="Ada", orderline_collection=[OrderLine(Amount=3), OrderLine(Amount=4)])
    session.add_all([ada, Event(What="ordered")])
    session.commit()
    small, large = sorted(ada.orderline_collection, key=lambda line: line.Amount)
    large.Amount = 30
    session.delete(small)
    session.commit()
    print(
        session.scalars(select(Customer.FullName).join(OrderLine)).one(),
        session.scalars(select(big_lines.c.Amount)).all(),
        session.scalars(select(Event.What)).all(),
        refusal(OrderLine.__table__.insert().values(CustomerId=99)),
        refusal(text("SELECT * FROM salaries")),
    )
