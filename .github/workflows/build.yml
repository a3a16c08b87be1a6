name: Build

on: [push, pull_request]

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    container: debian:12 # The guest's kernel comes from Debian's apt.
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: git config --global --add safe.directory "$PWD"
      - run: ./task lint package
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: .build/dist
          include-hidden-files: true

  macos:
    needs: linux
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: .build/dist
      - run: mkdir .build/guest && tar -xf .build/dist/quoll-guest-*.tar.gz --strip-components 1 -C .build/guest
      - run: ./task install PREFIX="$RUNNER_TEMP/quoll" GUEST="$PWD/.build/guest"
      - run: go -C vmmd/vz vet .
      # These runners cannot run a VM. doctor does run a job in its Seatbelt profile.
      - run: '"$RUNNER_TEMP/quoll/bin/quoll" doctor'
