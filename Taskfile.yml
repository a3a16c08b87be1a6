version: "3"

silent: true
run: once

vars:
  BUILD: .build
  OUT: .build/prefix
  GO_BUILD: go build -trimpath -ldflags='-s -w'
  GO_TEST: go test -count=1 -timeout 40m -p 1
  HALF: ^Test[A-M]
  # The long tests take from one to five minutes each. With them CI would not finish in 45 minutes on a slow host.
  LONG_TESTS:
    - TestARealAgent
    - TestARealAgentAsItsUserHasIt
    - TestAgentsOnOneRepositoryApplyInAnyOrder
    - TestClaudeCodeOnBedrock
    - TestClonesOfEveryShape
    - TestCodexWithALoginOnTheHost
    - TestKillingASyncOrAnUndo
    - TestKillingAnApplyOfAClone
    - TestKillingAnUndoOfALiveShare
    - TestRandomWorkOnBothSidesMergesAsGitWould
    - TestRealToolsInAShare
    - TestRealToolsNameTheirRegistries
    - TestTenVMsShareALogin
    - TestTheAWSCLI
    - TestWhoeverGetsALockFindsTheFilesEnd
  LONG: '^({{join "|" .LONG_TESTS}})$'
  # These need images that only the task projects makes.
  PROJECTS: ^TestProjects
  LINTER: .build/tools/golangci-lint
  ARM: .build/arm64

tasks:
  default:
    cmds: ["{{shellQuote .TASK_EXE}} --taskfile {{shellQuote .ROOT_TASKFILE}} --list"]

  try:
    desc: Install what is missing, build, boot a VM and show the main job
    deps: [build]
    cmds: ["go run ./e2e/try {{.OUT}}/bin/quoll"]

  check:
    desc: golangci-lint and the unit tests, with the race detector. It boots no VM
    deps: [lint-packages, linter]
    cmds:
      - packaging/host-packages.sh test
      - task: golangci-lint
      - task: unit-tests

  test:
    desc: The same set-up, then all but the long tests. Arguments after -- go to go test
    cmds:
      - packaging/host-packages.sh test package
      - task: test-inputs
      - task: '{{if .CLI_ARGS}}some-tests{{else}}all-tests{{end}}'

  test-inputs:
    internal: true
    deps: [runtimes-image, agent-packages, packaged, cloned, brokered]

  packaged:
    internal: true
    deps: [build]
    sources: ["{{.OUT}}/**/*", packaging/**/*]
    generates: ["{{.BUILD}}/dist/*.deb"]
    cmds: [{ task: package }]

  cloned:
    internal: true
    deps: [build]
    sources: ["{{.OUT}}/**/*", packaging/**/*, Taskfile.yml]
    generates: ["{{.BUILD}}/cloned/bin/quoll"]
    cmds: ["e2e/clone.sh {{.BUILD}}/cloned"]

  # The two programs that differ where there is no connect filter, as on macOS.
  brokered:
    internal: true
    deps: [build]
    cmds:
      - for: [supervisor, netd]
        cmd: CGO_ENABLED=0 {{.GO_BUILD}} -tags brokered -o {{.BUILD}}/brokered/quoll-{{.ITEM}} ./{{.ITEM}}

  some-tests:
    internal: true
    cmds: ["{{.GO_TEST}} {{.CLI_ARGS}}"]

  all-tests:
    internal: true
    cmds:
      - task: unit-tests
      - task: vm-tests

  unit-tests:
    internal: true
    env:
      GORACE: atexit_sleep_ms=0 # By default each package waits a second before it exits.
    cmds:
      - go test -count=1 -timeout 20m -race $(go list ./... | grep -vx quoll/e2e)
      - go test -count=1 -race -tags brokered ./supervisor/internal/vm ./fsd/internal/tree
      # netd's tests of its memory are left out under the race detector.
      - go test -count=1 ./netd

  # An emulated guest keeps one core busy, so these tests run in two halves at once.
  vm-tests:
    internal: true
    deps: [first-half, second-half]

  first-half:
    internal: true
    cmds: ["{{.GO_TEST}} -run '{{.HALF}}' -skip '{{.LONG}}|{{.PROJECTS}}' ./e2e"]

  second-half:
    internal: true
    cmds: ["{{.GO_TEST}} -skip '{{.HALF}}|{{.LONG}}|{{.PROJECTS}}' ./e2e"]

  long:
    desc: The long tests, which the task test leaves out
    cmds:
      - packaging/host-packages.sh test package
      - task: test-inputs
      - task: toolchains-image
      - task: aws-image
      - "{{.GO_TEST}} -v -run '{{.LONG}}' ./e2e"

  crash:
    desc: Every crash check, of which the tests make a sample
    deps: [build, test-image]
    cmds:
      - packaging/host-packages.sh test
      - go test -count=1 -timeout 4h -v -run 'TestKilling|TestCuttingOff|TestAStopFlushes' ./e2e -thorough

  guards:
    desc: Switch each guard off in turn, in a build of its own, and see the self-test find a breach
    deps: [build, test-image]
    cmds: ["go test -count=1 -timeout 1h -v -run TestWithAGuardOff ./e2e -guards=."]

  agents:
    desc: Run each real agent against a mock, of which the long tests run one
    deps: [build, agent-packages]
    cmds:
      - packaging/host-packages.sh test
      - go test -count=1 -timeout 1h -v -run TestARealAgent ./e2e -agents=. -thorough

  projects:
    desc: Test builds, dev containers, Docker, systemd and a real agent in projects' own images
    deps: [build, agent-packages]
    cmds:
      - packaging/host-packages.sh test projects
      - e2e/projects.sh {{.BUILD}}/projects
      - go test -count=1 -timeout 2h -v -run '{{.PROJECTS}}' ./e2e

  libraries:
    desc: Install the libraries that other distributions link QEMU to, and boot with each added to it in turn
    deps: [build, test-image]
    cmds:
      - packaging/host-packages.sh test libraries
      - go test -count=1 -timeout 1h -v -run TestQEMUStartsWithOtherLibraries ./e2e -thorough

  soak:
    desc: Do random things to several VMs for DURATION, by default 45m, and check each against a model
    deps: [build, test-image]
    cmds: ['go test -count=1 -timeout 0 -v -run TestSoak ./e2e -soak {{.DURATION | default "45m" | shellQuote}} {{.CLI_ARGS}}']

  rig:
    desc: Test the .deb on real Debian hosts, with KVM and systemd. With -- short, one pass on one. With -- bench, time starts there
    cmds:
      - packaging/host-packages.sh rig package
      - task: test-image
      - task: packaged
      - e2e/rig/run.sh {{.CLI_ARGS}}

  package:
    desc: Write a .deb, an RPM, a tarball and a Homebrew formula to .build/dist
    deps: [build, arm64-guest]
    env:
      RELEASE_URL: '{{.RELEASE_URL | default (print "file://" .ROOT_DIR "/" .BUILD "/dist")}}'
    cmds:
      - packaging/host-packages.sh package
      - packaging/release/package.sh {{.OUT}} {{.BUILD}}/packages {{.ARM}} {{.BUILD}}/dist

  arm64-guest:
    desc: Build the kernel, agent and base image for arm64 guests, which a Mac needs, in .build/arm64
    deps: [host-packages]
    cmds:
      - test {{.ARM}}/packages/sources -nt packaging/guest-packages.sh || packaging/guest-packages.sh {{.ARM}}/packages arm64
      - CGO_ENABLED=0 GOARCH=arm64 {{.GO_BUILD}} -o {{.ARM}}/guest ./guest
      - go run ./packaging/assets -packages {{.ARM}}/packages -guest {{.ARM}}/guest -prefix {{.ARM}}

  bench:
    desc: Time Quoll against its peers, in the same run. After --, -only REGEXP picks groups and -chart FILE draws
    deps: [build, agent-packages]
    cmds:
      - CGO_ENABLED=0 {{.GO_BUILD}} -o {{.BUILD}}/probe ./e2e/probe
      - packaging/host-packages.sh bench
      - go run ./e2e/bench -sources "$(go env GOROOT)" {{.CLI_ARGS}} {{.BUILD}}
      - go test -p 1 -run '^$' -bench Beside -benchtime 3s ./credd/internal/broker ./fsd/internal/share

  bench-trixie:
    desc: The same on Debian 13's QEMU 10 and peers. It needs root
    deps: [build, agent-packages]
    cmds:
      - packaging/host-packages.sh rig
      - CGO_ENABLED=0 {{.GO_BUILD}} -o {{.BUILD}} ./e2e/probe ./e2e/bench
      - e2e/bench/in-debian.sh trixie {{.BUILD}}/bench -sources "$(go env GOROOT)" {{.CLI_ARGS}} {{.BUILD}}

  fuzz:
    desc: Run each fuzz target for TIME, by default 30s, or those that match ONLY
    cmds:
      - |
        failed=
        for file in $(git grep -l '^func Fuzz' -- '*_test.go'); do
          for target in $(sed -n 's/^func \(Fuzz[A-Za-z0-9]*\).*/\1/p' "$file" | grep -E {{.ONLY | default "." | shellQuote}}); do
            echo "$target in $(dirname "$file")"
            go test -run '^$' -fuzz "^$target\$" -fuzzminimizetime 100x -fuzztime {{.TIME | default "30s" | shellQuote}} "./$(dirname "$file")" || failed="$failed $target"
          done
        done
        test -z "$failed" || { echo "These found something:$failed" >&2; exit 1; }

  install:
    desc: Install under PREFIX, by default ~/.local
    deps: [build]
    env:
      INSTALL_TO: '{{.PREFIX | default "~/.local"}}'
      CALLED_FROM: "{{.USER_WORKING_DIR}}"
    cmds: ['packaging/install.sh {{.OUT}} "$INSTALL_TO" "$CALLED_FROM"']

  build:
    desc: Build an installation in .build/prefix. On a Mac, GUEST names the unpacked quoll-guest tarball
    deps: [programs, "{{OS}}-parts"]

  programs:
    internal: true
    deps: [host-packages]
    cmds:
      - CGO_ENABLED=0 {{.GO_BUILD}} -o {{.OUT}}/bin/quoll ./cli
      # Static, so that their jails need hold no library.
      - for: [supervisor, supervisor/job, netd, fsd, credd, fsd/image, fsd/job, cli/terminal, cli/top, cli/awsprofile]
        cmd: CGO_ENABLED=0 {{.GO_BUILD}} -o {{.OUT}}/libexec/quoll/quoll-{{replace "/" "-" .ITEM}} ./{{.ITEM}}
      - CGO_ENABLED=1 {{.GO_BUILD}} -o {{.OUT}}/libexec/quoll/quoll-launcher ./supervisor/launcher

  linux-parts:
    internal: true
    deps: [programs, guest-packages]
    cmds:
      - CGO_ENABLED=0 {{.GO_BUILD}} -o {{.OUT}}/libexec/quoll/quoll-vmmd ./vmmd
      - for: [supervisor/escape, cli/selftest]
        cmd: CGO_ENABLED=0 {{.GO_BUILD}} -o {{.OUT}}/libexec/quoll/quoll-{{base .ITEM}} ./{{.ITEM}}
      - CGO_ENABLED=0 {{.GO_BUILD}} -o {{.OUT}}/libexec/quoll/quoll-selftest-attacker ./cli/selftest/attacker
      - CGO_ENABLED=0 {{.GO_BUILD}} -o {{.BUILD}}/guest ./guest
      - task: assets

  darwin-parts:
    internal: true
    env:
      GUEST: "{{.GUEST}}"
    preconditions:
      - sh: test -f "$GUEST/share/quoll/base.img"
        msg: A Mac has no apt to make a guest with. Give GUEST=FOLDER; docs/platforms.md says how to get one.
    cmds:
      - CGO_ENABLED=1 go -C vmmd/vz build -mod=mod -trimpath -o ../../{{.OUT}}/libexec/quoll/quoll-vmmd .
      - codesign --force --sign - --entitlements vmmd/vz/entitlements.plist {{.OUT}}/libexec/quoll/quoll-vmmd
      - cp -R "$GUEST/share" {{.OUT}}

  assets:
    internal: true
    sources: [.build/guest, .build/packages/sources, packaging/assets/*.go, internal/kernel/**/*.go]
    generates: ["{{.OUT}}/share/quoll/kernel/*", "{{.OUT}}/share/quoll/base.img"]
    cmds: ["go run ./packaging/assets -packages {{.BUILD}}/packages -guest {{.BUILD}}/guest -prefix {{.OUT}}"]

  host-packages:
    internal: true
    cmds: [packaging/host-packages.sh]

  guest-packages:
    internal: true
    deps: [host-packages]
    status: ["test {{.BUILD}}/packages/sources -nt packaging/guest-packages.sh"]
    cmds: ["packaging/guest-packages.sh {{.BUILD}}/packages {{ARCH}}"]

  test-image:
    internal: true
    deps: [host-packages]
    status: ["test {{.BUILD}}/debian.tar -nt e2e/debian.sh"]
    cmds: ["e2e/debian.sh {{.BUILD}}/debian.tar"]

  runtimes-image:
    internal: true
    deps: [test-image]
    status: ["test {{.BUILD}}/runtimes.tar -nt {{.BUILD}}/debian.tar", "test {{.BUILD}}/runtimes.tar -nt e2e/runtimes.sh"]
    cmds: ["e2e/runtimes.sh {{.BUILD}}/debian.tar {{.BUILD}}/runtimes.tar"]

  toolchains-image:
    internal: true
    status: ["test {{.BUILD}}/toolchains.tar -nt {{.BUILD}}/debian.tar", "test {{.BUILD}}/toolchains.tar -nt e2e/toolchains.sh"]
    cmds: ["e2e/toolchains.sh {{.BUILD}}/debian.tar {{.BUILD}}/toolchains.tar"]

  aws-image:
    internal: true
    status: ["test {{.BUILD}}/aws.tar -nt {{.BUILD}}/debian.tar", "test {{.BUILD}}/aws.tar -nt e2e/aws.sh"]
    cmds: ["e2e/aws.sh {{.BUILD}}/debian.tar {{.BUILD}}/aws.tar"]

  agent-packages:
    internal: true
    deps: [runtimes-image] # micromamba works on one thing at a time.
    status: ["test {{.BUILD}}/agents -nt {{.BUILD}}/debian.tar", "test {{.BUILD}}/agents -nt e2e/agents.sh"]
    cmds: ["e2e/agents.sh {{.BUILD}}/debian.tar {{.BUILD}}/agents"]

  generate:
    desc: Write the generated files again
    deps: [lint-packages]
    cmds: [.ci/generate .]

  lint:
    desc: golangci-lint, go vet here and for arm64 on Linux and darwin, actionlint, and that generated files are up to date
    deps: [lint-packages, linter]
    cmds:
      - task: golangci-lint
      - go vet ./...
      - .ci/cross
      - test -z "$($(go env GOROOT)/bin/gofmt -d vmmd/vz | tee /dev/stderr)"
      - go run github.com/rhysd/actionlint/cmd/actionlint@v1.7.7 -shellcheck= -pyflakes= .github/workflows/build.yml
      - go mod tidy -diff
      - rm -rf {{.BUILD}}/generated && .ci/generate {{.BUILD}}/generated
      - |
        cd {{.BUILD}}/generated
        for file in $(find . -type f); do
          diff -u "../../$file" "$file" || { echo "$file is out of date: run ./task generate" >&2; exit 1; }
        done

  golangci-lint:
    internal: true
    cmds: ["{{.LINTER}} run --build-tags brokered,guardoff,rig ./..."]

  lint-packages:
    internal: true
    cmds: [packaging/host-packages.sh lint]

  linter:
    internal: true
    status: ["{{.LINTER}} version --short | grep -qx 2.15.0"]
    cmds:
      - echo "Building golangci-lint, which takes a few minutes the first time." >&2
      - GOBIN="$PWD/{{.BUILD}}/tools" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
