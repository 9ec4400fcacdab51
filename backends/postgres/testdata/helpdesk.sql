-- A help desk for many tenants, as its own migrations left it.
CREATE SCHEMA "Support";
CREATE SCHEMA billing;
CREATE SEQUENCE billing.document_numbers;

CREATE TABLE "Support"."Tickets" (
  "Id" serial PRIMARY KEY,
  "TenantId" int NOT NULL,
  "Subject" text NOT NULL
);
CREATE INDEX ON "Support"."Tickets" ("TenantId");
CREATE TABLE "Support"."Comments" (
  "Id" bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  "TicketId" int NOT NULL REFERENCES "Support"."Tickets" ON DELETE CASCADE,
  "Body" text NOT NULL
);
CREATE INDEX ON "Support"."Comments" ("TicketId");
CREATE VIEW "Support"."Threads" WITH (security_invoker) AS
  SELECT "Subject", "Body" FROM "Support"."Tickets" t JOIN "Support"."Comments" ON "TicketId" = t."Id";

CREATE TABLE billing.invoices (
  number bigint NOT NULL DEFAULT nextval('billing.document_numbers'),
  tenant int NOT NULL,
  year int NOT NULL,
  cents int NOT NULL,
  PRIMARY KEY (number, year)
) PARTITION BY RANGE (year);
CREATE TABLE billing.invoices_old PARTITION OF billing.invoices FOR VALUES FROM (MINVALUE) TO (2026);
CREATE TABLE billing.invoices_new PARTITION OF billing.invoices FOR VALUES FROM (2026) TO (MAXVALUE);
-- The application keeps its tenants' invoices apart by itself.
ALTER TABLE billing.invoices ENABLE ROW LEVEL SECURITY;
CREATE POLICY tenants ON billing.invoices USING (tenant = current_setting('app.tenant')::int);

INSERT INTO "Support"."Tickets" ("TenantId", "Subject") VALUES (1, 'Slow login'), (2, 'Wrong total');
INSERT INTO "Support"."Comments" ("TicketId", "Body") VALUES (1, 'Since Monday'), (2, 'Off by one');
INSERT INTO billing.invoices (tenant, year, cents) VALUES (1, 2025, 100), (1, 2026, 200), (2, 2026, 4000);
