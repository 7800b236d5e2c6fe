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
  exclusions:
    rules:
      # Shoots may still use the field's earlier name, and their taints must be honoured.
      - linters: [staticcheck]
        text: 'SA1019: .*\.IgnoreTaints is deprecated'
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
