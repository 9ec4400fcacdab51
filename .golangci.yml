version: "2"
run:
  allow-parallel-runners: true
linters:
  default: standard
  enable: [depguard, gosec, errorlint, unconvert, misspell, nolintlint]
  settings:
    # Imports run one way: cli, harness, server, gateway, issuer, contracts, binding.
    # Each rule names who may not import a layer. See docs/internals/architecture.md.
    depguard:
      rules:
        test-support:
          files: ["$all", "!$test", "!**/internal/test/**"]
          deny:
            - {pkg: github.com/jitissuer/jit-issuer/internal/test/, desc: only tests use test support}
        cli:
          files: ["$all", "!$test", "!**/internal/test/**", "!**/cmd/*.go", "!**/internal/cli/**"]
          deny:
            - {pkg: github.com/jitissuer/jit-issuer/internal/cli, desc: only the entry point imports the commands}
        harness:
          files: ["$all", "!$test", "!**/internal/test/**", "!**/internal/cli/**", "!**/internal/harness/**"]
          deny:
            - {pkg: github.com/jitissuer/jit-issuer/internal/harness, desc: only the commands import the harness}
        server:
          files: ["$all", "!$test", "!**/internal/test/**", "!**/internal/cli/**", "!**/internal/harness/**", "!**/internal/server/**"]
          deny:
            - {pkg: github.com/jitissuer/jit-issuer/internal/server, desc: only the commands and the harness import the server}
        config:
          files: ["$all", "!$test", "!**/internal/test/**", "!**/internal/cli/**", "!**/internal/harness/**", "!**/internal/server/**"]
          deny:
            - {pkg: github.com/jitissuer/jit-issuer/config, desc: a package below the server is given its settings}
        issuer:
          files: ["$all", "!$test", "!**/internal/test/**", "!**/internal/cli/**", "!**/internal/server/**", "!**/internal/gateway/**"]
          deny:
            - {pkg: github.com/jitissuer/jit-issuer/issuer, desc: the life cycle is above this package}
        # The gateway is a backend itself, and can wrap the github one.
        wiring:
          files: ["$all", "!$test", "!**/internal/test/**", "!**/internal/server/*.go", "!**/internal/gateway/**", "!**/backends/*/**"]
          list-mode: lax
          allow: [github.com/jitissuer/jit-issuer/internal/gateway/tool$]
          deny:
            - {pkg: github.com/jitissuer/jit-issuer/backends/, desc: only the wiring names a backend}
            - {pkg: github.com/jitissuer/jit-issuer/internal/gateway, desc: only the wiring names a backend}
        store:
          files: ["$all", "!$test", "!**/internal/test/**", "!**/internal/server/*.go"]
          deny:
            - {pkg: github.com/jitissuer/jit-issuer/internal/store/sqlstore, desc: only the wiring opens a store}
        life-cycle:
          files: ["**/issuer/*.go", "!**/cmd/issuer/*.go", "!$test"]
          deny:
            - {pkg: net/http, desc: it gets verified identities and knows no HTTP or SQL}
            - {pkg: database/sql, desc: it gets verified identities and knows no HTTP or SQL}
            - {pkg: github.com/jitissuer/jit-issuer/tokens, desc: it gets verified identities and knows no HTTP or SQL}
        contracts:
          files: ["**/backends/*.go", "**/internal/store/*.go", "**/internal/policy/*.go", "**/internal/audit/*.go", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/jitissuer/jit-issuer/, desc: a contract imports only other contracts and values}
          allow:
            - github.com/jitissuer/jit-issuer/backends$
            - github.com/jitissuer/jit-issuer/binding
            - github.com/jitissuer/jit-issuer/secret
            - github.com/jitissuer/jit-issuer/internal/audit
            - github.com/jitissuer/jit-issuer/internal/setting$
        binding:
          files: ["**/binding/*.go", "!$test"]
          allow: [$gostd, github.com/go-json-experiment/json, github.com/jitissuer/jit-issuer/internal/setting]
    nolintlint:
      require-explanation: true
      require-specific: true
      allow-unused: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
