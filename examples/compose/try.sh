#!/usr/bin/env bash
# Gets a database login for each of two tasks, completes one task, and shows that only its login is dead.
# Run it in the issuer's folder. Secrets go through pipes and variables, since a command line is public.
set -euo pipefail
url=http://127.0.0.1:${API_PORT:-8400}
field() { printf %s "$1" | jq -j "$2"; }
post() { curl -sS --fail-with-body "$url$1" "${@:2}"; }

open_session() {
  printf '{"task":"Count the orders","principal_token":"%s","agent_token":"%s"}' \
    "$(issuer token principal --subject alice)" "$(issuer token agent --subject analyst)" |
    post /v1/sessions -H 'Content-Type: application/json' -d @-
}

# as_session SESSION ROUTE BODY
as_session() {
  field "$1" '"Authorization: Bearer " + .session_token' |
    post "/v1/sessions/$(field "$1" .session_id)/$2" -H @- -H 'Content-Type: application/json' -d "$3"
}

# lease SESSION
lease() {
  as_session "$1" turns '{}' | jq -j .turn_token |
    post /oauth/token --data-urlencode subject_token@- -d call_id=1 -d 'authorization_details=[{"type":"orders.read"}]' \
      -d grant_type=urn:ietf:params:oauth:grant-type:token-exchange -d subject_token_type=urn:ietf:params:oauth:token-type:jwt
}

# query TITLE LEASE SQL
query() {
  printf '%s: ' "$1"
  PGUSER=$(field "$2" .credential.username) PGPASSWORD=$(field "$2" .credential.password) \
    psql -XAtw -h 127.0.0.1 -p "${POSTGRES_PORT:-5432}" -d shop -c "$3" 2>&1
}
refused() { if query "$@"; then exit 1; fi; }

first=$(open_session)
second=$(open_session)
login=$(lease "$first")
sibling=$(lease "$second")
query "Orders" "$login" 'SELECT count(*) FROM orders'
refused "Deleting them" "$login" 'DELETE FROM orders'
as_session "$first" complete '' >/dev/null
refused "After the task" "$login" 'SELECT count(*) FROM orders'
query "Orders, for the other task" "$sibling" 'SELECT count(*) FROM orders'
as_session "$second" complete '' >/dev/null
