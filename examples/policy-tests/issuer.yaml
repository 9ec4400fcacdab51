# policy test contacts no provider or backend, and reads no secret.
providers:
  - {name: corp, for: principal, issuer: https://idp.example.com, audience: issuer}
  - {name: fleet, for: agent, issuer: https://k8s.example.com, audience: issuer}
backends:
  - {name: mail, type: token, audience: https://mail.example.com, introspection_secret_file: mail-secret}
  - {name: aws, type: aws, region: eu-west-1}
actions:
  - {name: thread.read, backend: mail, args: [{name: thread, type: string}], labels: [untrusted]}
  - name: thread.forward
    backend: mail
    # The pattern keeps a second address out of an argument that the policy reads with like.
    args: [{name: thread, type: string}, {name: to, type: string, pattern: "[a-z0-9.]+@[a-z0-9.]+"}]
  - {name: mail.send, backend: mail, args: [{name: to, type: string}]}
  - {name: contacts.read, backend: mail, labels: [private]}
  - {name: payroll.read, backend: mail, labels: [private]}
  - {name: refund.send, backend: mail, args: [{name: to, type: string}]}
  - name: report.get
    backend: aws
    args: [{name: key, type: path}]
    grant:
      role_arn: arn:aws:iam::111122223333:role/agent
      allow: [{actions: ["s3:GetObject"], resources: ["arn:aws:s3:::reports/{key}"]}]
