-- What endangers the application, or the ending of logins, as (fatal, message). $1 matches the names
-- of our policies, $2 is lease_connections, and $3 is the number of the issuer's own connections.
WITH server AS (
  SELECT current_setting('server_version_num')::int >= 160000 AS from_16,
    current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int - $3::int AS room
), open AS (
  SELECT polrelid, polname = 'jit_issuer_as_before' AS always,
    EXISTS (SELECT FROM pg_policy o WHERE o.polrelid = p.polrelid AND o.polname !~ $1::text) AS has_own
  FROM pg_policy p WHERE polname ~ '^jit_issuer_as_before'
)
SELECT has_own, format(CASE
  WHEN has_own THEN 'policy jit_issuer_as_before overrides the policies of table %s, so its other users see every row; apply what `issuer setup postgres` prints now'
  ELSE 'policy jit_issuer_as_before would override any policy that you add to table %s; apply what `issuer setup postgres` prints, which replaces it' END, polrelid::regclass)
FROM open WHERE always
UNION
SELECT false, format('table %s has policies of its own now, and would be open again if you dropped them; apply what `issuer setup postgres` prints', polrelid::regclass)
FROM open WHERE has_own AND NOT always
UNION
SELECT false, 'a login that fills the lock table cannot be ended; apply what `issuer setup postgres` prints, which gives the account pg_signal_backend'
FROM server WHERE NOT from_16 AND NOT pg_has_role('pg_signal_backend', 'USAGE')
UNION
SELECT false, format('leases could take every connection, and so keep out an issuer that restarts; set lease_connections to at most %s, less what other users need%s', room,
  CASE WHEN from_16 THEN ', or set reserved_connections on the server and apply setup as a superuser' END)
FROM server WHERE $2::int NOT BETWEEN 1 AND room AND CASE WHEN from_16
  THEN current_setting('reserved_connections', true)::int = 0 OR NOT pg_has_role(to_regrole('pg_use_reserved_connections'), 'USAGE') ELSE true END
ORDER BY 1, 2
