version: "2"

run:
  tests: true
  timeout: 15m

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        harness:
          # Only main and the command line wire the suite in.
          files: ["**/harness/**", "!**/harness/cmd/**", "!**/harness/internal/cli/**", "!$test"]
          deny:
            - pkg: github.com/clonecheck/clonecheck/suites
              desc: suites imports harness
    errcheck:
      # A failed print has nowhere to be reported. Files that were written check their Close by hand.
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        # This has judged the failure that it returns, which is there for a case that checks more.
        - (*github.com/clonecheck/clonecheck/suites/rig.Snapshot).CheckRefused
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
