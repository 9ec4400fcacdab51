url: http://127.0.0.1:8400
listen: 127.0.0.1:8400

providers:
  - {name: user, for: principal, issuer: "urn:jit-issuer:local:principal", audience: issuer, jwks_file: identities/principal.jwks.json}
  # allow_bearer lets try.sh use curl.
  - {name: agent, for: agent, issuer: "urn:jit-issuer:local:agent", audience: issuer, jwks_file: identities/agent.jwks.json, allow_bearer: true}
  - {name: admin, for: admin, issuer: "urn:jit-issuer:local:admin", audience: issuer, jwks_file: identities/admin.jwks.json}

backends:
  - name: db
    type: vault
    address: http://127.0.0.1:8200
    token_file: vault-token
    database: {host: 127.0.0.1, port: 5432, name: shop}

actions:
  - {name: orders.read, backend: db, grant: {role: orders-read, tables: [orders]}}
