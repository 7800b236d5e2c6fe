version: "2"
run:
  timeout: 20m
linters:
  default: standard
  disable:
    - govet # `make vet` runs it
  enable:
    - bodyclose
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
