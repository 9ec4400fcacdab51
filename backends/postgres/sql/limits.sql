-- Whether PUBLIC has rights on table $1.$2, whether our policy with key $4 limits it by column $3,
-- and what that column refers to in table $5.$6.
SELECT
  EXISTS (SELECT FROM aclexplode(c.relacl) WHERE grantee = 0)
    OR EXISTS (SELECT FROM pg_attribute, aclexplode(attacl) WHERE attrelid = c.oid AND NOT attisdropped AND grantee = 0),
  policy,
  c.relrowsecurity AND EXISTS (
    SELECT FROM pg_policy p JOIN pg_depend d ON d.classid = 'pg_policy'::regclass AND d.objid = p.oid
    WHERE p.polrelid = c.oid AND p.polname = policy AND NOT p.polpermissive AND p.polcmd = '*' AND p.polroles = '{0}'
      AND p.polwithcheck IS NULL AND d.refobjid = c.oid AND d.refobjsubid = a.attnum),
  coalesce(a.atttypid::regtype::text, ''),
  coalesce(parent.attname, ''), coalesce(parent.attrelid || ' ' || parent.attnum, '')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = $3::text
LEFT JOIN LATERAL (
  SELECT key.attrelid, key.attnum, key.attname::text FROM pg_constraint f
  JOIN pg_class p ON p.oid = f.confrelid JOIN pg_namespace pn ON pn.oid = p.relnamespace
  JOIN pg_attribute key ON key.attrelid = p.oid AND key.attnum = f.confkey[1]
  WHERE $6::text <> '' AND f.conrelid = c.oid AND f.contype = 'f' AND f.convalidated AND f.conkey = ARRAY[a.attnum]
    AND pn.nspname = $5::text AND p.relname = $6::text
  ORDER BY f.conname LIMIT 1
) parent ON true
CROSS JOIN @.policy_name($1::text, $2::text, $4::text) policy
WHERE n.nspname = $1::text AND c.relname = $2::text
