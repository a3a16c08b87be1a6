#!/bin/sh
# Installs what building and running Quoll need, with apt, dnf or pacman. With "test" or "package" it installs what
# that needs too, and likewise with "lint", "libraries", "bench" or "rig", which only apt's branch knows.
# This is the only step that uses sudo, and only if something is missing.
set -eu
PATH=$PATH:/usr/sbin:/sbin
has() { command -v "$1" >/dev/null; }

if [ "$(uname -s)" = Darwin ]; then
  has mke2fs || has /opt/homebrew/opt/e2fsprogs/sbin/mke2fs || brew install e2fsprogs
  exit
fi

# The system's name decides, since Fedora and Arch get an apt too, which only fetches the guest's parts.
# shellcheck source=/dev/null
system=$(! [ -f /etc/os-release ] || { . /etc/os-release && echo "${ID:-} ${ID_LIKE:-}"; })
case " $system " in
  *" debian "* | *" ubuntu "*) manager=apt-get ;;
  *" fedora "*) manager=dnf ;;
  *" arch "*) manager=pacman ;;
  *) manager= ;;
esac

missing='' unknown=''
# want APT [DNF PACMAN] takes the names that each gives to the same packages.
want() {
  case $manager:$# in
    apt-get:*) missing="$missing $1" ;;
    dnf:3) missing="$missing $2" ;;
    pacman:3) missing="$missing $3" ;;
    *) unknown="$unknown $1" ;;
  esac
}
# need PROGRAM:PACKAGE... is for packages that only apt's branch knows.
need() { for pair in "$@"; do has "${pair%:*}" || want "${pair#*:}"; done; }

# Before apt's first update there is no telling, and Debian's usual sources have one.
apt_has_debians_kernel() {
  [ "${system%% *}" = debian ] || return 1
  apt-cache show "linux-image-cloud-$(dpkg --print-architecture)" >/dev/null 2>&1 ||
    [ -z "$(apt-get indextargets --format '$(FILENAME)')" ]
}

case $(uname -m) in
  aarch64) has qemu-system-aarch64 || want qemu-system-arm qemu-kvm-core qemu-base ;;
  *) has qemu-system-x86_64 || want qemu-system-x86 qemu-kvm-core qemu-base ;;
esac
has git || want git git-core git
has mke2fs || want e2fsprogs e2fsprogs e2fsprogs
has pkg-config || want pkg-config pkgconf-pkg-config pkgconf
echo '#include <stdlib.h>' | cc -E - >/dev/null 2>&1 || want 'gcc libc6-dev' 'gcc glibc-devel' gcc
pkg-config --exists libseccomp 2>/dev/null || want libseccomp-dev libseccomp-devel libseccomp
if ! apt_has_debians_kernel; then
  has apt-get || want apt apt apt
  has dpkg-deb || want dpkg dpkg dpkg
  has debootstrap || [ -n "${QUOLL_DEBIAN_MIRROR:-}" ] || want debootstrap debootstrap debootstrap
  ls /usr/share/keyrings/debian-archive-keyring.* >/dev/null 2>&1 ||
    want debian-archive-keyring debian-keyring debian-archive-keyring
fi
for purpose in "$@"; do
  case $purpose in
    lint)
      need capnp:capnproto aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu
      echo '#include <stdlib.h>' | aarch64-linux-gnu-gcc -E - >/dev/null 2>&1 || want libc6-dev-arm64-cross
      ;;
    test)
      has patchelf || want patchelf patchelf patchelf
      ldconfig -p | grep -q 'libjemalloc\.so\.2' || want libjemalloc2 jemalloc jemalloc
      has git-lfs || want git-lfs git-lfs git-lfs
      has ssh-keygen || want openssh-client openssh openssh
      has rsync || want rsync rsync rsync
      has sqlite3 || want sqlite3 sqlite sqlite
      has tmux || want tmux tmux tmux
      has script || want bsdutils /usr/bin/script util-linux
      { has gpg && has gpg-agent; } || want 'gpg gpg-agent' gnupg2 gnupg
      has systemd-analyze || want systemd systemd systemd
      has qemu-system-aarch64 || want qemu-system-arm qemu-system-aarch64-core qemu-system-aarch64
      [ "$manager" != apt-get ] || need docker-registry:docker-registry
      ;;
    bench) need ssh:openssh-client passt:passt ;;
    libraries)
      while read -r package _; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q ' installed' || want "$package"
      done <"$(dirname "$0")/../e2e/testdata/qemu-libraries.list"
      ;;
    package) has rpmbuild || want rpm rpm-build rpm-tools ;;
    projects) need mmdebstrap:mmdebstrap newuidmap:uidmap dpkg-scanpackages:dpkg-dev pip:python3-pip npm:npm ;;
    rig) need mmdebstrap:mmdebstrap fakeroot:fakeroot newuidmap:uidmap ;;
  esac
done
if [ -n "$unknown" ]; then
  echo "Install your system's equivalents of these Debian packages, and run this again:$unknown" >&2
  exit 1
fi
[ -n "$missing" ] || exit 0

case $manager in
  apt-get) install='env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends' ;;
  dnf) install='dnf install -y --setopt=install_weak_deps=False' ;;
  pacman) install='pacman -S --needed --noconfirm' ;;
esac
if [ "$(id -u)" = 0 ]; then
  sudo=
  echo "Installing with $manager:$missing" >&2
elif has sudo; then
  sudo=sudo
  echo "Using sudo, for this alone, to install with $manager:$missing" >&2
else
  echo "There is no sudo here. As root, run: $install$missing" >&2
  exit 1
fi
[ "$manager" != apt-get ] || $sudo apt-get -qq update
# shellcheck disable=SC2086 # One word for each package.
if ! $sudo $install $missing >&2; then
  # Arch does not support refreshing its lists without upgrading, and that is the user's choice.
  [ "$manager" != pacman ] || echo "If pacman's lists are out of date, run pacman -Syu as root, and then this again." >&2
  exit 1
fi
# The package starts a registry that listens on every address. The tests start their own.
case "$missing" in
  *docker-registry*) [ ! -d /run/systemd/system ] || $sudo systemctl disable --now docker-registry ;;
esac
