"""Works as tenant 1 through SQLAlchemy, which learns the schema by itself and finds the login in PG* variables."""

from sqlalchemy import Table, create_engine, func, select, text
from sqlalchemy.exc import ProgrammingError
from sqlalchemy.ext.automap import automap_base
from sqlalchemy.orm import Session

# This PgBouncer does not keep prepared statements.
engine = create_engine("postgresql+psycopg://", connect_args={"prepare_threshold": None})
base = automap_base()
base.metadata.reflect(engine, schema="billing", only=["invoices"])
base.prepare(autoload_with=engine)
Ticket, Comment, Invoice = base.classes.Tickets, base.classes.Comments, base.classes.invoices
threads = Table("Threads", base.metadata, autoload_with=engine)

with Session(engine) as session:
    ticket = Ticket(TenantId=1, Subject="New")
    ticket.comments_collection.append(Comment(Body="First"))
    session.add_all([ticket, Invoice(tenant=1, year=2026, cents=30)])
    session.commit()
    ticket.Subject = "Renamed"
    session.commit()
    print(session.execute(select(threads).order_by(threads.c.Body)).all())
    print(session.scalar(select(func.sum(Invoice.cents))))
    session.delete(ticket)
    session.commit()
    print([(t.Subject, len(t.comments_collection)) for t in session.scalars(select(Ticket))])

    session.execute(text("SET LOCAL app.tenant = 2"))
    print(session.scalar(select(func.count()).select_from(Invoice)))
    session.rollback()
    for row in Ticket(TenantId=2, Subject="Forged"), Comment(TicketId=2, Body="Forged"):
        try:
            session.add(row)
            session.commit()
        except ProgrammingError as error:
            print(error.orig.sqlstate)
            session.rollback()
