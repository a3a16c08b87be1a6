#!/bin/sh
# Installs what building and running Quoll need, and with "lint", "test", "libraries", "bench", "package" or "rig" what that needs too.
# This is the only step that uses sudo, and only if something is missing.
set -eu
PATH=$PATH:/usr/sbin:/sbin
has() { command -v "$1" >/dev/null; }
missing=
# need PROGRAM:PACKAGE...
need() { for pair in "$@"; do has "${pair%:*}" || missing="$missing ${pair#*:}"; done; }

if [ "$(uname -s)" = Darwin ]; then
  has mke2fs || has /opt/homebrew/opt/e2fsprogs/sbin/mke2fs || brew install e2fsprogs
  exit
fi
case $(uname -m) in
  aarch64) need qemu-system-aarch64:qemu-system-arm ;;
  *) need qemu-system-x86_64:qemu-system-x86 ;;
esac
need git:git mke2fs:e2fsprogs pkg-config:pkg-config
echo '#include <stdlib.h>' | cc -E - >/dev/null 2>&1 || missing="$missing gcc libc6-dev"
pkg-config --exists libseccomp 2>/dev/null || missing="$missing libseccomp-dev"
for purpose in "$@"; do
  case $purpose in
    lint)
      need capnp:capnproto aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu
      echo '#include <stdlib.h>' | aarch64-linux-gnu-gcc -E - >/dev/null 2>&1 || missing="$missing libc6-dev-arm64-cross"
      ;;
    test) need patchelf:patchelf git:git git-lfs:git-lfs ssh-keygen:openssh-client sqlite3:sqlite3 tmux:tmux docker-registry:docker-registry systemd-analyze:systemd qemu-system-aarch64:qemu-system-arm ;;
    bench) need git:git ssh:openssh-client passt:passt ;;
    libraries)
      while read -r package _; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q ' installed' || missing="$missing $package"
      done <"$(dirname "$0")/../../e2e/testdata/qemu-libraries.txt"
      ;;
    package) need rpmbuild:rpm ;;
    rig) need mmdebstrap:mmdebstrap fakeroot:fakeroot newuidmap:uidmap ;;
  esac
done
[ -n "$missing" ] || exit 0

if ! has apt-get; then
  echo "Set-up knows only Debian. Install your system's equivalents of:$missing" >&2
  exit 1
elif [ "$(id -u)" = 0 ]; then
  sudo=
  echo "Installing with apt-get:$missing" >&2
elif has sudo; then
  sudo=sudo
  echo "Using sudo, for this alone, to install with apt-get:$missing" >&2
else
  echo "There is no sudo here. As root, run: apt-get install --no-install-recommends$missing" >&2
  exit 1
fi
$sudo apt-get -qq update
# shellcheck disable=SC2086 # One word for each package.
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends $missing >&2
# The package starts a registry that listens on every address. The tests start their own.
case "$missing" in *docker-registry*) [ ! -d /run/systemd/system ] || $sudo systemctl disable --now docker-registry ;; esac
