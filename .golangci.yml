version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        logging:
          deny:
            - pkg: go.uber.org/zap$
              desc: zap itself links net/http; use quoll/schemas/logs
        unsafe:
          files: ["$all", "!**/*_unsafe.go", "!**/*_unsafe_test.go"]
          deny:
            - pkg: unsafe
              desc: unsafe lives in files named *_unsafe.go
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
