-- The rights that privileges $3 on columns $4 (or all) of table $1.$2 come to, each with its
-- group. No rows if grantor $5 cannot grant those privileges. $6 is the account.
WITH t AS (
  SELECT c.oid, c.relacl, n.oid AS schema, n.nspacl
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  WHERE n.nspname = $1::text AND c.relname = $2::text AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
    AND NOT EXISTS (SELECT FROM unnest($3::text[]) p WHERE NOT has_table_privilege($5::name, c.oid, p || ' WITH GRANT OPTION'))
), rights (privilege, object, id, acl, grantable) AS (
  SELECT upper(p COLLATE "C"), format('ON TABLE %s', t.oid::regclass), t.oid::text, t.relacl, true
  FROM t, unnest($3::text[]) p WHERE $4::text[] IS NULL
  UNION ALL
  SELECT upper(p COLLATE "C"), format('(%I) ON TABLE %s', wanted, t.oid::regclass), t.oid || '.' || a.attnum, a.attacl, a.attnum IS NOT NULL
  FROM t CROSS JOIN unnest($3::text[]) p CROSS JOIN unnest($4::text[]) wanted
  LEFT JOIN LATERAL (
    SELECT attnum, attacl FROM pg_attribute WHERE attrelid = t.oid AND attname = wanted AND attnum > 0 AND NOT attisdropped LIMIT 1
  ) a ON true
  UNION ALL
  -- An insert draws on the sequences of serial columns.
  SELECT 'USAGE', format('ON SEQUENCE %s', s.oid::regclass), s.oid::text, s.relacl, has_sequence_privilege($5::name, s.oid, 'USAGE WITH GRANT OPTION')
  FROM t JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid AND d.classid = 'pg_class'::regclass AND d.deptype = 'a'
  JOIN pg_class s ON s.oid = d.objid AND s.relkind = 'S'
  WHERE 'insert' = ANY ($3::text[])
  UNION ALL
  -- And on any other that a default names, if setup has given us that.
  SELECT 'USAGE', format('ON SEQUENCE %s', s.oid::regclass), s.oid::text, s.relacl, true
  FROM t JOIN pg_attrdef f ON f.adrelid = t.oid
  JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = f.oid AND d.refclassid = 'pg_class'::regclass
  JOIN pg_class s ON s.oid = d.refobjid
  WHERE 'insert' = ANY ($3::text[])
    AND CASE WHEN s.relkind = 'S' THEN has_sequence_privilege($5::name, s.oid, 'USAGE WITH GRANT OPTION') END
  UNION ALL
  SELECT 'USAGE', format('ON SCHEMA %s', t.schema::regnamespace), t.schema::text, t.nspacl, has_schema_privilege($5::name, t.schema, 'USAGE WITH GRANT OPTION')
  FROM t WHERE NOT has_schema_privilege('public', t.schema, 'USAGE')
  UNION ALL
  SELECT 'CONNECT', format('ON DATABASE %I', d.datname), d.oid::text, d.datacl, has_database_privilege($5::name, d.oid, 'CONNECT WITH GRANT OPTION')
  FROM t, pg_database d WHERE d.datname = current_database() AND NOT has_database_privilege('public', d.oid, 'CONNECT')
)
SELECT privilege || ' ' || object, name, to_regrole(name) IS NOT NULL,
  EXISTS (SELECT FROM aclexplode(acl) WHERE grantee = to_regrole(name) AND privilege_type = privilege), grantable
-- A group's name covers both the object's name and its number: after a rename or a restore, either may be another's.
FROM rights, concat($6::text, '_may_', left(encode(sha256(convert_to(
  json_build_array(current_database(), privilege, object, id)::text, 'UTF8')), 'hex'), 26)) name
