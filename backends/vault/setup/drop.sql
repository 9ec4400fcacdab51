DO $drop$
DECLARE
  login pg_catalog.oid;
  began pg_catalog.timestamptz;
BEGIN
  -- A login may be able to create functions and operators in public, which would run as Vault's account.
  PERFORM pg_catalog.set_config('search_path', 'pg_catalog', true);
  login := to_regrole('"{{name}}"');
  began := clock_timestamp();
  IF login IS NULL THEN RETURN; END IF;
  -- Each large object takes a lock, so they go in batches. Vault does one thing at a time, so many take several tries.
  LOOP
    PERFORM set_config('lock_timeout', '100ms', true);
    PERFORM lo_unlink(objid) FROM (
      SELECT objid FROM pg_shdepend
      WHERE refclassid = 'pg_authid'::regclass AND refobjid = login AND deptype = 'o' AND classid = 'pg_largeobject'::regclass
        AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
      LIMIT 500) AS batch;
    EXIT WHEN NOT FOUND;
    COMMIT;
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog', true);
    IF clock_timestamp() > began + interval '500 ms' THEN
      RAISE object_in_use USING MESSAGE = '{{name}} still has large objects';
    END IF;
  END LOOP;
  FOR tries_left IN REVERSE 2..0 LOOP
    BEGIN
      DROP OWNED BY "{{name}}";
      BEGIN
        DROP ROLE "{{name}}";
      EXCEPTION WHEN dependent_objects_still_exist THEN
        RAISE WARNING '{{name}} is disabled but not dropped: it owns objects in another database';
      END;
      RETURN;
    EXCEPTION WHEN lock_not_available THEN
      IF tries_left = 0 THEN RAISE; END IF;
      -- Another lease's login locks this role by granting it something in a transaction that it keeps open.
      PERFORM pg_stat_clear_snapshot();
      PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
      WHERE usename LIKE 'jit-%' AND pg_has_role(usesysid, 'USAGE')
        AND pid IN (SELECT pid FROM pg_locks WHERE classid = 'pg_authid'::regclass AND objid = login AND granted);
    END;
  END LOOP;
END $drop$
