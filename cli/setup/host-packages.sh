#!/bin/sh
# Installs what building and running Quoll need, and with "lint", "test" or "package" what that needs too.
# This is the only step that uses sudo, and only if something is missing.
set -eu
PATH=$PATH:/usr/sbin:/sbin
has() { command -v "$1" >/dev/null; }

missing=
has qemu-system-x86_64 || missing="$missing qemu-system-x86"
has mke2fs || missing="$missing e2fsprogs"
echo '#include <stdlib.h>' | cc -E - >/dev/null 2>&1 || missing="$missing gcc libc6-dev"
has pkg-config || missing="$missing pkg-config"
pkg-config --exists libseccomp 2>/dev/null || missing="$missing libseccomp-dev"
[ "${1:-}" != lint ] || has capnp || missing="$missing capnproto"
[ "${1:-}" != test ] || has git || missing="$missing git"
[ "${1:-}" != test ] || has sqlite3 || missing="$missing sqlite3"
[ "${1:-}" != test ] || has docker-registry || missing="$missing docker-registry"
[ "${1:-}" != test ] || has systemd-analyze || missing="$missing systemd"
[ "${1:-}" != test ] && [ "${1:-}" != package ] || has rpmbuild || missing="$missing rpm"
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
