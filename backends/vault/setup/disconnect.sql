DO $disconnect$
DECLARE
  login pg_catalog.oid;
  began pg_catalog.timestamptz;
  arriving pg_catalog.text[];
  slow pg_catalog.record;
BEGIN
  -- A login may be able to create functions and operators in public, which would run as Vault's account.
  PERFORM pg_catalog.set_config('search_path', 'pg_catalog', true);
  login := to_regrole('"{{name}}"');
  began := clock_timestamp();
  IF login IS NULL THEN RETURN; END IF;
  LOOP
    -- A connection that got in just before NOLOGIN has no user in pg_stat_activity yet,
    -- but its first transaction shows in pg_locks. Wait for those seen on the first pass.
    -- One that has locked no database after 200 ms is still at the password, and will be refused.
    PERFORM pg_stat_clear_snapshot();
    arriving := ARRAY(
      SELECT l.virtualtransaction FROM pg_locks l
      WHERE l.pid IS NOT NULL
        AND (arriving IS NULL OR l.virtualtransaction = ANY (arriving))
        AND (l.classid = 'pg_database'::regclass OR clock_timestamp() < began + interval '200 ms')
        AND l.pid NOT IN (SELECT pid FROM pg_stat_activity WHERE usesysid IS NOT NULL OR datid IS NOT NULL));
    PERFORM pg_stat_clear_snapshot();
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity WHERE usesysid = login;
    EXIT WHEN NOT FOUND AND cardinality(arriving) = 0;
    -- A client can prolong its own arrival. After a second, end it if it belongs to any login of ours.
    IF clock_timestamp() > began + interval '1 s' THEN
      FOR slow IN SELECT DISTINCT pid, virtualtransaction FROM pg_locks WHERE virtualtransaction = ANY (arriving) LOOP
        BEGIN
          PERFORM pg_terminate_backend(slow.pid);
        EXCEPTION WHEN insufficient_privilege THEN
          arriving := array_remove(arriving, slow.virtualtransaction);
        END;
      END LOOP;
    END IF;
    IF clock_timestamp() > began + interval '5 s' THEN
      RAISE 'connections of {{name}} may still be open';
    END IF;
    PERFORM pg_sleep(0.001);
  END LOOP;
END $disconnect$
