DO $restore$
DECLARE
  others regrole := to_regrole('jit_issuer_others_' || left(encode(sha256(convert_to(current_database(), 'UTF8')), 'hex'), 12));
  taken record;
BEGIN
  IF others IS NULL THEN RETURN; END IF;
  FOR taken IN
    SELECT privilege_type, format('DATABASE %I', datname) AS object FROM pg_database, aclexplode(datacl)
    WHERE datname = current_database() AND grantee = others
    UNION ALL
    SELECT privilege_type, 'FUNCTION ' || oid::regprocedure FROM pg_proc, aclexplode(proacl) WHERE grantee = others
  LOOP
    IF taken.privilege_type = 'EXECUTE' AND NOT current_setting('is_superuser')::boolean THEN
      RAISE 'only a superuser can give PUBLIC its functions back; apply this as one';
    END IF;
    EXECUTE format('GRANT %1$s ON %2$s TO PUBLIC; REVOKE %1$s ON %2$s FROM %3$s', taken.privilege_type, taken.object, others);
  END LOOP;
  EXECUTE format('DROP ROLE %s', others);
END $restore$;
