DO $restrict$
DECLARE
  others name := 'jit_issuer_others_' || left(encode(sha256(convert_to(current_database(), 'UTF8')), 'hex'), 12);
  from_16 boolean := current_setting('server_version_num')::int >= 160000;
  ours text;
  direct text := '';
  taken record;
  keeper record;
  joined boolean := false;
BEGIN
  -- The roles of every issuer on this server. An account is known by its first maker.
  SELECT concat('^(jit[-:]|vault_jit_)', string_agg(
    '|^' || left(rolname, -8) || '(_grantor|_maker_\d+|_may_[0-9a-f]{26}|_[a-z0-9]{20})?$', '')) INTO ours
  FROM pg_roles WHERE rolname ~ '^[a-z][a-z0-9_]*_maker_0$';
  FOR taken IN SELECT * FROM (
      OPEN_TO_PUBLIC
    ) AS open (privilege, object)
  LOOP
    IF taken.privilege = 'EXECUTE' AND NOT current_setting('is_superuser')::boolean THEN
      RAISE WARNING 'only a superuser can take advisory locks and large objects from PUBLIC; run this again as a superuser';
      EXIT;
    END IF;
    IF NOT joined THEN
      joined := true;
      IF to_regrole(others) IS NULL THEN EXECUTE format('CREATE ROLE %I', others); END IF;
      -- A group that our logins may be in is left out, as they would inherit from it.
      FOR keeper IN SELECT r.rolname, r.rolinherit,
          EXISTS (SELECT FROM pg_roles o WHERE o.rolname ~ ours AND NOT o.rolsuper AND pg_has_role(o.oid, r.oid, 'MEMBER')) AS shared
        FROM pg_roles r WHERE NOT r.rolsuper AND r.rolname !~ '^(pg_|jit_issuer_others_)' AND r.rolname !~ ours
      LOOP
        IF keeper.shared THEN
          RAISE WARNING 'role % loses temporary tables, advisory locks and large objects, as the issuer''s logins are members of it', keeper.rolname;
        ELSIF from_16 OR keeper.rolinherit THEN
          EXECUTE format('GRANT %I TO %I%s', others, keeper.rolname, CASE WHEN from_16 THEN ' WITH INHERIT TRUE' END);
        ELSE
          direct := direct || format(', %I', keeper.rolname);
        END IF;
      END LOOP;
      RAISE WARNING 'a role that is made from now on, and uses temporary tables, advisory locks or large objects, needs: GRANT % TO that_role', others;
    END IF;
    EXECUTE format('GRANT %1$s ON %2$s TO %3$I%4$s; REVOKE %1$s ON %2$s FROM PUBLIC', taken.privilege, taken.object, others, direct);
  END LOOP;
END $restrict$;
