version: "2"
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, intrange, misspell, nilerr, nolintlint, unconvert, unparam, usestdlibvars, wastedassign]
  settings:
    misspell:
      mode: restricted
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
