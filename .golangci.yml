version: "2"
run:
  allow-parallel-runners: true
linters:
  default: standard
  enable: [gosec, errorlint, unconvert, misspell, nolintlint]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
      allow-unused: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
