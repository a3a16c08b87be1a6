version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - lll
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
              desc: zap itself links net/http; use quoll/internal/logs
        unsafe:
          files: ["$all", "!**/*_unsafe.go", "!**/*_unsafe_test.go"]
          deny:
            - pkg: unsafe
              desc: unsafe lives in files named *_unsafe.go
    forbidigo:
      forbid:
        - pattern: ^(os\.ReadFile|fs\.ReadFile|io\.ReadAll)$
          msg: every file has a size limit; use quoll/internal/readfile
        - pattern: ^toml\.(Unmarshal|NewDecoder)$
          msg: the decoder's time grows with the square of the keys; use quoll/internal/tomlfile
    gocritic:
      enabled-checks: [ruleguard]
      settings:
        ruleguard:
          failOn: all
          rules: ${base-path}/internal/idioms/idioms.go
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests, build tools, the guest's own programs, and probes that read only what they made.
      - path: (_test\.go$|^(e2e|guest|packaging|cli/selftest|internal/testbed|supervisor/escape|internal/policy/jail/internal)/)
        linters: [forbidigo]
      # Only a guard's marker calls these functions.
      - path: /guardoff(_linux)?\.go$
        linters: [unused]
      - path: ^internal/tomlfile/
        linters: [forbidigo]
        text: toml\.Unmarshal
      - source: io\.ReadAll\(io\.(LimitReader|NewSectionReader)\(
        linters: [forbidigo]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
