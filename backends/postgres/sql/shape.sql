-- Table $1 as the current login sees it. $2 is the column that limits its rows, and $3 matches the
-- names of our policies.
WITH columns AS (
  SELECT attrelid, attnum, '"' || replace(attname, '"', '""') || '"' AS name,
    attname = $2::text OR NOT atthasdef AND attidentity = '' AS needs_value,
    attgenerated = '' AND attidentity <> 'a' AND (relkind IN ('r', 'p') OR pg_column_is_updatable(attrelid, attnum, true)) AS writable
  FROM pg_attribute JOIN pg_class ON oid = attrelid WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
), policies AS (
  SELECT pg_get_expr(polqual, polrelid) AS text FROM pg_policy WHERE polrelid = $1::text::regclass AND polname !~ $3::text
)
SELECT relkind IN ('r', 'p'),
  ARRAY(SELECT name FROM columns WHERE has_column_privilege(attrelid, attnum, 'SELECT')),
  ARRAY(SELECT name FROM columns WHERE has_column_privilege(attrelid, attnum, 'INSERT') AND writable AND needs_value),
  ARRAY(SELECT name FROM columns WHERE has_column_privilege(attrelid, attnum, 'UPDATE') AND writable),
  -- An insert that fails has still passed its BEFORE triggers.
  (SELECT coalesce(jsonb_object_agg(event, quote_ident(tgname)), '{}')
    FROM pg_trigger JOIN pg_proc f ON f.oid = tgfoid JOIN (VALUES ('insert', 4), ('delete', 8), ('update', 16)) AS events (event, bit) ON tgtype & bit <> 0
    WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled IN ('O', 'A') AND NOT prosecdef AND (event <> 'insert' OR tgtype & 2 = 0)),
  relrowsecurity AND EXISTS (TABLE policies),
  (SELECT coalesce(min(name[1]), '') FROM policies, regexp_matches(text, 'current_setting\(''([^'']+)''', 'g') name
    WHERE relrowsecurity AND coalesce(current_setting(name[1], true), '') = '')
FROM pg_class c WHERE oid = $1::text::regclass
