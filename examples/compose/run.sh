#!/usr/bin/env bash
# Does what compose.yaml does, without Docker: starts PostgreSQL, Vault and the issuer on loopback, and
# runs try.sh. It then serves until Ctrl-C, or with --once stops. Nothing is kept.
set -euo pipefail
example=$(cd "$(dirname "$0")" && pwd)
export API_PORT=${API_PORT:-8400} VAULT_PORT=${VAULT_PORT:-8200} POSTGRES_PORT=${POSTGRES_PORT:-5432} CHECKPOINT_DISABLE=1
fail() {
  echo "run.sh: $*" >&2
  exit 1
}

[[ $* == "" || $* == --once ]] || fail "the only option is --once"
for program in issuer vault initdb postgres pg_isready psql curl jq; do
  command -v $program >/dev/null || fail "put $program on PATH (Debian keeps PostgreSQL's programs in /usr/lib/postgresql/*/bin)"
done
for name in API_PORT VAULT_PORT POSTGRES_PORT; do
  if (: <"/dev/tcp/127.0.0.1/${!name}") 2>/dev/null; then fail "port ${!name} is in use; set $name to another"; fi
done

work=$(mktemp -d)
stop() {
  local status=$?
  ((status == 0 || status > 128)) || tail -n 20 "$work"/*.log >&2 || true
  # The issuer goes first, and Vault next, since each still needs the ones after it.
  for pid in ${issuer:-} ${vault:-} ${postgres:-}; do kill "$pid" 2>/dev/null && wait "$pid" || true; done
  rm -rf "$work"
}
trap stop EXIT
trap 'exit 130' INT TERM
random() { od -An -N16 -tx1 /dev/urandom | tr -d ' \n'; }
password=$(random) token=$(random)

mkdir -m 700 "$work/postgres" "$work/site"
cd "$work/postgres"
echo "$password" >password
as_owner=(env)
if ((EUID == 0)); then # PostgreSQL refuses to run as root.
  chmod 711 "$work"
  chown -R 65534:65534 .
  as_owner=(setpriv --reuid 65534 --regid 65534 --clear-groups)
fi
"${as_owner[@]}" initdb -D data -U postgres --pwfile password --auth scram-sha-256 --encoding UTF8 --no-locale --no-sync >"$work/postgres.log"
"${as_owner[@]}" postgres -D data -h 127.0.0.1 -p "$POSTGRES_PORT" -k '' >"$work/postgres.log" 2>&1 &
postgres=$!

cd "$work/site"
VAULT_DEV_ROOT_TOKEN_ID=$token vault server -dev -dev-no-store-token -dev-listen-address "127.0.0.1:$VAULT_PORT" >/dev/null 2>"$work/vault.log" &
vault=$!
PGPASSWORD=$password VAULT_TOKEN=$token "$example/serve.sh" >"$work/issuer.log" 2>&1 &
issuer=$!
until curl -fso /dev/null "http://127.0.0.1:$API_PORT/readyz"; do
  kill -0 $issuer 2>/dev/null || fail "the issuer did not start"
  sleep 0.2
done

"$example/try.sh"
if [[ $* != --once ]]; then
  echo "The issuer serves http://127.0.0.1:$API_PORT from $work/site until Ctrl-C."
  wait $issuer
fi
