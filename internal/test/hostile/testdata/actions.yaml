actions:
  - {name: orders.read, backend: db, grant: {role: orders-read}}
  - {name: stock.prune, backend: stock, grant: {role: stock-prune}}
  - name: customer.find
    backend: crm
    args: [{name: email, type: string}]
    grant:
      tables: [{name: customers, columns: [name, email], rows: {column: email, equals: "{email}"}}]
  - name: customer.rename
    backend: crm
    args: [{name: email, type: string}]
    grant:
      tables: [{name: customers, columns: [name], privileges: [update], rows: {column: email, equals: "{email}"}}]

  - name: report.get
    backend: aws
    args: [{name: key, type: path}]
    grant:
      role_arn: arn:aws:iam::111122223333:role/agent
      allow: [{actions: ["s3:GetObject"], resources: ["arn:aws:s3:::reports/{key}"]}]

  - name: issues.read
    backend: github
    args: [{name: repo, type: repo}]
    grant: {repositories: ["{repo}"], permissions: {issues: read}}
  - name: issue.comment
    backend: hub
    args: [{name: repo, type: repo}, {name: issue, type: int}]
    grant:
      method: POST
      path: "/repos/{repo}/issues/{issue}/comments"
      free: [body.body]
      max_uses: 1
      github: {repositories: ["{repo}"], permissions: {issues: write}}
  - name: code.push
    backend: hub
    args: [{name: repo, type: repo}]
    grant: {git: {repo: "{repo}", push: ["refs/heads/agent/*"], protect: [.github]}}

  - {name: account.show, backend: inbox, grant: {method: GET, path: /account}}
  - name: thread.read
    backend: inbox
    args: [{name: thread, type: string}]
    labels: [untrusted]
    grant: {method: GET, path: "/threads/{thread}"}
  - name: thread.forward
    backend: inbox
    args: [{name: thread, type: string}, {name: to, type: string, pattern: "[a-z]+@[a-z.]+"}]
    grant: {method: POST, path: "/threads/{thread}/forward", body: {to: "{to}"}, max_uses: 1}
  - name: refund.send
    backend: inbox
    args: [{name: to, type: string, pattern: "[a-z]+@[a-z.]+"}]
    grant: {method: POST, path: /refunds, body: {to: "{to}"}, max_uses: 1}

  - {name: mail.send, backend: mail, args: [{name: to, type: string}]}
  - {name: contacts.read, backend: mail, labels: [private]}
  - {name: payroll.read, backend: mail, labels: [private]}
