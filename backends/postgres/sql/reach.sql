-- Where the tables $1 of a grant reach further than it says, or cannot work, as (fatal, message).
-- $2 matches the names of our policies, $3 is the account, and $4 says whether the grant has settings.
WITH RECURSIVE entries AS (
  SELECT c.oid, g.privileges, g.columns, g.rows
  FROM jsonb_to_recordset($1::jsonb) AS g (schema text, name text, privileges text[], columns text[], rows jsonb)
  JOIN pg_namespace n ON n.nspname = g.schema JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = g.name
), limited AS (
  SELECT DISTINCT oid FROM entries WHERE rows IS NOT NULL
), ancestors (limited, rel) AS (
  SELECT oid, oid FROM limited UNION SELECT limited, inhparent FROM ancestors JOIN pg_inherits ON inhrelid = rel
), descendants (limited, rel) AS (
  SELECT oid, oid FROM limited UNION SELECT limited, inhrelid FROM descendants JOIN pg_inherits ON inhparent = rel
), reads (granted, rel, reader, stored) AS (
  -- What each granted view is made of, and as whom it reads that: its owner, or 0 for the login.
  SELECT oid, oid, 0::oid, false FROM entries
  UNION
  SELECT r.granted, d.refobjid,
    CASE WHEN (SELECT option_value::boolean FROM pg_options_to_table(v.reloptions) WHERE option_name = 'security_invoker') THEN 0 ELSE v.relowner END,
    r.stored OR v.relkind = 'm'
  FROM reads r JOIN pg_class v ON v.oid = r.rel AND v.relkind IN ('v', 'm') JOIN pg_rewrite w ON w.ev_class = v.oid
  JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid AND d.refclassid = 'pg_class'::regclass AND d.refobjid <> v.oid
), paths AS (
  SELECT granted, rel, relrowsecurity, stored OR EXISTS (SELECT FROM pg_roles WHERE oid = reader
    AND (rolsuper OR rolbypassrls OR NOT relforcerowsecurity AND pg_has_role(oid, relowner, 'USAGE'))) AS skips_policies
  FROM reads JOIN pg_class c ON c.oid = rel
), leaks AS (
  SELECT p.*, kin.limited FROM paths p JOIN (TABLE ancestors UNION TABLE descendants) kin USING (rel)
  WHERE skips_policies OR rel NOT IN (TABLE limited)
), policies AS (
  SELECT p.*, polname !~ $2::text AS own FROM pg_policy p WHERE polrelid IN (SELECT rel FROM paths WHERE relrowsecurity)
)
SELECT true, format('%s shows rows of %s that rows does not allow; %s', granted::regclass, limited::regclass,
  CASE WHEN granted = rel THEN 'give it the same rows, or take it out of the grant'
    ELSE 'take it out of the grant, or use a view with security_invoker whose tables all have rows' END)
FROM leaks
UNION
SELECT false, format('%s shows every row that it selects from %s, whatever the policies of that table say; if that is too much, use a view with security_invoker, and grant its tables with rows',
  granted::regclass, rel::regclass)
FROM paths WHERE relrowsecurity AND skips_policies AND (granted, rel) NOT IN (SELECT granted, rel FROM leaks)
UNION
SELECT $4::boolean OR EXISTS (TABLE limited), format('policy %I of %s trusts a setting, which a login can change with SET to reach other rows; give the table rows too', polname, rel::regclass)
FROM paths JOIN policies p ON polrelid = rel
WHERE own AND NOT skips_policies AND rel NOT IN (TABLE limited) AND polroles = '{0}' AND concat(pg_get_expr(polqual, rel), pg_get_expr(polwithcheck, rel), (
  SELECT string_agg(concat(prosrc, pg_get_function_sqlbody(f.oid)), '') FROM pg_depend JOIN pg_proc f ON f.oid = refobjid
  WHERE classid = 'pg_policy'::regclass AND objid = p.oid AND refclassid = 'pg_proc'::regclass)) ~* 'current_setting'
UNION
SELECT true, format('the policies of table %1$s let the logins %2$s no rows; admit them with CREATE POLICY issuer_logins ON %1$s USING (%3$I.is_login())',
  e.oid::regclass, string_agg(DISTINCT privilege, ' or '), $3::text)
FROM entries e JOIN pg_class c USING (oid), unnest(privileges) privilege
WHERE relrowsecurity AND privilege <> 'truncate' AND NOT EXISTS (
  SELECT FROM policies WHERE polrelid = e.oid AND polpermissive AND polroles = '{0}'
    AND polcmd IN ('*', CASE privilege WHEN 'select' THEN 'r' WHEN 'insert' THEN 'a' WHEN 'update' THEN 'w' ELSE 'd' END::"char")
    AND (own OR polname = 'jit_issuer_as_before' OR NOT relforcerowsecurity AND NOT EXISTS (SELECT FROM policies WHERE polrelid = e.oid AND own)))
GROUP BY e.oid
UNION
-- A trigger may fill a column in.
SELECT NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = e.oid AND tgtype & 7 = 7),
  format('an insert into %s needs column %I, which has no default; add it to columns', e.oid::regclass, attname)
FROM entries e JOIN pg_attribute ON attrelid = e.oid AND attnum > 0 AND attnotnull AND NOT atthasdef AND attidentity = ''
WHERE 'insert' = ANY (privileges)
  AND NOT EXISTS (SELECT FROM entries o WHERE o.oid = e.oid AND 'insert' = ANY (o.privileges) AND (o.columns IS NULL OR attname = ANY (o.columns)))
UNION
SELECT false, format('a delete from %s also changes rows of %s, through foreign key %I; grant delete there too if that is meant', e.oid::regclass, conrelid::regclass, conname)
FROM entries e JOIN pg_constraint ON confrelid = e.oid AND contype = 'f' AND conparentid = 0 AND confdeltype IN ('c', 'n', 'd')
WHERE 'delete' = ANY (privileges) AND conrelid NOT IN (SELECT oid FROM entries WHERE 'delete' = ANY (privileges))
UNION
SELECT true, format('%s cannot be truncated without %s, which refers to it; grant delete instead', e.oid::regclass, conrelid::regclass)
FROM entries e JOIN pg_constraint ON confrelid = e.oid AND contype = 'f' AND conparentid = 0
WHERE 'truncate' = ANY (privileges) AND conrelid NOT IN (SELECT oid FROM entries WHERE 'truncate' = ANY (privileges))
UNION
SELECT false, format('an update or delete of %s fails if it has a WHERE that names a column; grant select on the key', oid::regclass)
FROM entries WHERE privileges && '{update,delete}' AND oid NOT IN (SELECT oid FROM entries WHERE 'select' = ANY (privileges))
ORDER BY 1, 2
