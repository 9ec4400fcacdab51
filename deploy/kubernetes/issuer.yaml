url: https://issuer.issuer.svc
listen: :8400
tls: {cert_file: /etc/issuer-tls/tls.crt, key_file: /etc/issuer-tls/tls.key}
data_dir: /var/lib/issuer
providers:
  - {name: corp, for: principal, issuer: https://idp.example.com, audience: issuer}
  - {name: ops, for: admin, issuer: https://idp.example.com, audience: issuer-admin, match: [{claim: groups, value: sre}]}
  - name: k8s
    for: agent
    issuer: https://kubernetes.default.svc.cluster.local
    audience: issuer
    jwks_url: https://kubernetes.default.svc/openid/v1/jwks
    ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    jwks_token_file: /var/run/secrets/kubernetes.io/serviceaccount/token
    match: [{claim: /kubernetes.io/namespace, value: agents}]
    end_with_token: true
    token_review:
      url: https://kubernetes.default.svc/
      ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
      token_file: /var/run/secrets/kubernetes.io/serviceaccount/token
backends:
  - {name: mail, type: token, audience: https://mail.example.com}
actions:
  - {name: thread.read, backend: mail, args: [{name: thread, type: string}], labels: [untrusted]}
