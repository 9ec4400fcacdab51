DO $restore$
DECLARE
  taken record;
  groups text[];
BEGIN
  FOR taken IN SELECT * FROM (
      SELECT privilege_type, format('DATABASE %I', datname), grantee::regrole::text FROM pg_database, aclexplode(datacl) WHERE datname = current_database()
      UNION ALL
      SELECT privilege_type, 'FUNCTION ' || oid::regprocedure, grantee::regrole::text FROM pg_proc, aclexplode(proacl) WHERE pronamespace = 'pg_catalog'::regnamespace
    ) AS rights (privilege, object, holder) WHERE holder ~ '^jit_issuer_others_[0-9a-f]{12}$'
  LOOP
    IF taken.privilege = 'EXECUTE' AND NOT current_setting('is_superuser')::boolean THEN
      RAISE 'only a superuser can give PUBLIC its functions back; run this as a superuser';
    END IF;
    EXECUTE format('GRANT %1$s ON %2$s TO PUBLIC; REVOKE %1$s ON %2$s FROM %3$s', taken.privilege, taken.object, taken.holder);
    groups := array_remove(groups, taken.holder) || taken.holder;
  END LOOP;
  IF groups IS NOT NULL THEN EXECUTE 'DROP ROLE ' || array_to_string(groups, ', '); END IF;
END $restore$;
