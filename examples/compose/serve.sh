#!/usr/bin/env bash
# Prepares a new PostgreSQL and a new Vault, and runs the issuer from the current, empty folder.
# compose.yaml and run.sh both end here. It needs their admins' PGPASSWORD and VAULT_TOKEN.
set -euo pipefail
example=$(dirname "$0")
export PGHOST=127.0.0.1 PGPORT=${POSTGRES_PORT:-5432} PGUSER=postgres VAULT_ADDR=http://127.0.0.1:${VAULT_PORT:-8200}

until pg_isready -q && vault secrets list >/dev/null 2>&1; do
  if ((SECONDS > 60)); then
    echo "PostgreSQL on port $PGPORT or Vault at $VAULT_ADDR did not start; see their logs" >&2
    exit 1
  fi
  sleep 0.2
done

psql -Xq -v ON_ERROR_STOP=1 <<'SQL'
CREATE DATABASE shop;
\connect shop
CREATE TABLE orders (id int PRIMARY KEY, item text NOT NULL);
INSERT INTO orders VALUES (1, 'kettle'), (2, 'teapot'), (3, 'cups');
SQL

issuer init >/dev/null # For its identities.
cp "$example/policy.cedar" .
sed -e "s/:8400\$/:${API_PORT:-8400}/" -e "s,address: .*,address: $VAULT_ADDR," -e "s/port: 5432/port: $PGPORT/" "$example/issuer.yaml" >issuer.yaml

issuer setup vault --out setup >/dev/null
JIT_VAULT_PASSWORD=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
export JIT_VAULT_PASSWORD
psql -Xq -d shop -f setup/database.sql >/dev/null
sh setup/vault.sh >/dev/null
sh setup/login.sh

# The issuer keeps only the token that login.sh made for it.
unset PGPASSWORD VAULT_TOKEN JIT_VAULT_PASSWORD
exec issuer serve
