url: http://127.0.0.1:14374
listen: 127.0.0.1:14374
providers:
  - {name: fleet, for: agent, issuer: https://fleet.example.com, audience: issuer, jwks_file: fleet.json}
  - {name: open, for: agent, allow_bearer: true, issuer: https://open.example.com, audience: issuer, jwks_file: open.json}
  - {name: ops, for: admin, issuer: https://ops.example.com, audience: issuer, jwks_file: ops.json}
  - {name: corp, for: principal, issuer: https://corp.example.com, audience: issuer, jwks_file: corp.json}

backends:
  - {name: mail, type: token, audience: https://mail.example.com, introspection_secret_file: mail-secret}
  - {name: calendar, type: gateway, upstream: 'http://127.0.0.1:38047', account: {authorize_url: 'http://127.0.0.1:38047', token_url: 'http://127.0.0.1:38047', client_id: x}}
  - {name: tracker, type: gateway, upstream: 'http://127.0.0.1:38047', account: {api_key: true}}
actions:
  - {name: thread.read, backend: mail, args: [{name: thread, type: string}], labels: [untrusted]}
  - {name: thread.forward, backend: mail, args: [{name: thread, type: string}, {name: to, type: string}]}
  - {name: contacts.read, backend: mail, labels: [private]}
audit: {retention: 876000h, checkpoint_file: checkpoints}
