-- Whether PUBLIC has rights on table $1.$2, and whether our policy limits it by column $3.
SELECT
  EXISTS (SELECT FROM aclexplode(c.relacl) WHERE grantee = 0)
    OR EXISTS (SELECT FROM pg_attribute, aclexplode(attacl) WHERE attrelid = c.oid AND NOT attisdropped AND grantee = 0),
  policy,
  c.relrowsecurity AND EXISTS (
    SELECT FROM pg_policy p JOIN pg_depend d ON d.classid = 'pg_policy'::regclass AND d.objid = p.oid
    WHERE p.polrelid = c.oid AND p.polname = policy AND NOT p.polpermissive AND p.polcmd = '*' AND p.polroles = '{0}'
      AND p.polwithcheck IS NULL AND d.refobjid = c.oid AND d.refobjsubid = a.attnum),
  coalesce(a.atttypid::regtype::text, '')
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = $3::text
CROSS JOIN @.policy_name($1::text, $2::text, $3::text) policy
WHERE n.nspname = $1::text AND c.relname = $2::text
