version: "2"

run:
  timeout: 10m

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocognit
    - gocritic
    - godox
    - gomoddirectives
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - rowserrcheck
    - sloglint
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign

  exclusions:
    presets:
      - std-error-handling

  settings:
    errcheck:
      # A console keeps its first error, and the command fails with it.
      exclude-functions:
        - (*github.com/heatsink/heatsink/internal/cli.console).linef
        - (*github.com/heatsink/heatsink/internal/cli.console).lines
        - (*github.com/heatsink/heatsink/internal/cli.console).section
        - (*github.com/heatsink/heatsink/internal/cli.console).table
    gocognit:
      min-complexity: 40
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB,testenv.T"}]
        - name: dot-imports
        - name: error-return
        - name: error-strings
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unexported-return
        - name: var-naming

    # Imports point one way. Tests may import what they need.
    depguard:
      rules:
        public-packages:
          list-mode: lax
          files: ["${config-path}/heat/**", "${config-path}/shard/**", "${config-path}/shield/**", "${config-path}/counter/**", "${config-path}/rollup/**", "${config-path}/throttle/**", "${config-path}/jobs/**", "${config-path}/spreadid/**", "${config-path}/sqltag/**", "${config-path}/table/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/control, desc: take a snapshot or a small interface}
            - {pkg: github.com/heatsink/heatsink/internal/apiv1, desc: take a snapshot or a small interface}
            - {pkg: github.com/heatsink/heatsink/internal/redis, desc: the proxy builds on these packages}
        drivers-only-in-adapters:
          list-mode: lax
          files: ["${config-path}/*.go", "${config-path}/heat/*.go", "${config-path}/shard/*.go", "${config-path}/shield/*.go", "${config-path}/counter/*.go", "${config-path}/rollup/*.go", "${config-path}/throttle/*.go", "${config-path}/jobs/*.go", "${config-path}/spreadid/*.go", "${config-path}/sqltag/*.go", "${config-path}/table/*.go", "${config-path}/test/testenv/*.go", "!$test"]
          deny:
            - {pkg: github.com/cockroachdb/pebble, desc: a driver belongs in an adapter subpackage}
            - {pkg: github.com/go-sql-driver, desc: a driver belongs in an adapter subpackage}
            - {pkg: github.com/hibiken/asynq, desc: a driver belongs in an adapter subpackage}
            - {pkg: github.com/jackc, desc: a driver belongs in an adapter subpackage}
            - {pkg: github.com/redis, desc: a driver belongs in an adapter subpackage}
            - {pkg: github.com/tsuna/gohbase, desc: a driver belongs in an adapter subpackage}
            - {pkg: go.etcd.io, desc: a driver belongs in an adapter subpackage}
            - {pkg: modernc.org/sqlite, desc: a driver belongs in an adapter subpackage}
        wire-types:
          list-mode: strict
          files: ["${config-path}/internal/apiv1/**", "!$test"]
          allow: [$gostd]
        proxy-mechanics:
          list-mode: lax
          files: ["${config-path}/internal/redis/resp/**", "${config-path}/internal/redis/command/**", "${config-path}/internal/redis/call/**", "${config-path}/internal/redis/backend/**", "${config-path}/internal/redis/proxy/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/redis/hotkey, desc: features plug in through the Stage seam}
            - {pkg: github.com/heatsink/heatsink/internal/jobengine, desc: features plug in through the Stage seam}
            - {pkg: github.com/heatsink/heatsink/internal/redis/tenant$, desc: features plug in through the Stage seam}
            - {pkg: github.com/heatsink/heatsink/internal/redis/mover, desc: features plug in through the Stage seam}
        proxy-stages:
          list-mode: lax
          files: ["${config-path}/internal/redis/hotkey/**", "${config-path}/internal/jobengine/*.go", "${config-path}/internal/redis/tenant/**", "${config-path}/internal/redis/mover/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/redis/hotkey, desc: no stage imports another}
            - {pkg: github.com/heatsink/heatsink/internal/jobengine, desc: no stage imports another}
            - {pkg: github.com/heatsink/heatsink/internal/redis/tenant$, desc: no stage imports another}
            - {pkg: github.com/heatsink/heatsink/internal/redis/mover, desc: no stage imports another}
        control:
          list-mode: lax
          files: ["${config-path}/internal/control/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/redis, desc: it is in a layer above}
            - {pkg: github.com/heatsink/heatsink/internal/jobengine, desc: it is in a layer above}
            - {pkg: github.com/heatsink/heatsink/internal/throttler, desc: it is in a layer above}
        engines:
          list-mode: lax
          files: ["${config-path}/internal/control/**", "${config-path}/internal/redis/**", "${config-path}/internal/jobengine/**", "${config-path}/internal/throttler/**", "${config-path}/heat/**", "${config-path}/shard/**", "${config-path}/shield/**", "${config-path}/counter/**", "${config-path}/rollup/**", "${config-path}/throttle/**", "${config-path}/jobs/**", "${config-path}/spreadid/**", "${config-path}/sqltag/**", "${config-path}/table/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/autopilot, desc: it is in a layer above}
            - {pkg: github.com/heatsink/heatsink/internal/config, desc: a feature maps configuration onto options}
        throttler:
          list-mode: lax
          files: ["${config-path}/internal/throttler/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/jobengine, desc: engines meet only in features}
            - {pkg: github.com/heatsink/heatsink/internal/redis/proxy, desc: engines meet only in features}
        settings:
          list-mode: lax
          files: ["${config-path}/internal/config/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/throttler, desc: a feature maps configuration onto options}
        below-features:
          list-mode: lax
          files: ["${config-path}/internal/control/**", "${config-path}/internal/redis/**", "${config-path}/internal/jobengine/**", "${config-path}/internal/throttler/**", "${config-path}/internal/autopilot/**", "${config-path}/internal/config/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/feature, desc: it is in a layer above}
            - {pkg: github.com/heatsink/heatsink/internal/web, desc: it is in a layer above}
        autopilot:
          list-mode: lax
          files: ["${config-path}/internal/autopilot/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/redis, desc: evidence comes from a Source}
            - {pkg: github.com/heatsink/heatsink/internal/throttler, desc: evidence comes from a Source}
        features:
          list-mode: lax
          files: ["${config-path}/internal/feature/**", "${config-path}/internal/web/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/feature/, desc: no feature imports another}
        faces:
          list-mode: lax
          files: ["${config-path}/internal/dashboard/**", "${config-path}/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/feature, desc: a face sees a node only in the API's types}
            - {pkg: github.com/heatsink/heatsink/internal/redis/backend, desc: a face sees a node only in the API's types}
            - {pkg: github.com/heatsink/heatsink/internal/redis/proxy, desc: a face sees a node only in the API's types}
            - {pkg: github.com/heatsink/heatsink/internal/control/state, desc: a face sees a node only in the API's types}
        wiring:
          list-mode: lax
          files: ["$all", "!${config-path}/internal/cli/**", "!${config-path}/internal/server/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/server, desc: only cli starts a server}
            - {pkg: github.com/heatsink/heatsink/internal/dashboard, desc: only server serves the dashboard}
        commands:
          list-mode: lax
          files: ["$all", "!${config-path}/cmd/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/internal/cli$, desc: only main runs the command line}
        test-support:
          list-mode: lax
          files: ["$all", "!${config-path}/bench/**", "!${config-path}/test/gameday/**", "!${config-path}/**/*test/**", "!${config-path}/test/testenv/**", "!$test"]
          deny:
            - {pkg: github.com/heatsink/heatsink/test/testenv, desc: it is for tests and benchmarks}

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/heatsink/heatsink]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
