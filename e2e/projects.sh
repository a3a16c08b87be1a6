#!/bin/sh
# Writes what the tests of projects' toolchains need to the folder given: Debian 13 images that stand in for those of a
# registry, and packages and projects for mocks to serve. It keeps what is there already.
# mmdebstrap needs root, or subordinate ids for your user.
set -eu
mkdir -p "$1"
out=$(cd "$1" && pwd)
PATH=$PATH:/usr/sbin:/sbin
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Created-By: Packages' 'Label: Debian' | head -n 1)
if [ -z "$mirror" ]; then
  echo "apt knows no Debian mirror here. Run apt-get update, on a Debian host." >&2
  exit 1
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod a+rx "$work"

# image NAME FLAG... makes NAME.tar. Its apt fetches from the tests' mock.
image() {
  name=$1
  shift
  [ ! -f "$out/$name.tar" ] || return 0
  echo "Making the test image $name with mmdebstrap." >&2
  mmdebstrap --quiet --variant=apt --format=tar --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' \
    --dpkgopt='path-exclude=/usr/share/doc/*' "$@" \
    --customize-hook='echo "deb [trusted=yes] http://packages.test/ ./" >"$1/etc/apt/sources.list"' \
    trixie "$out/$name.new" "deb $mirror trixie main"
  mv "$out/$name.new" "$out/$name.tar"
}

engine="docker.io docker-cli docker-buildx docker-compose ca-certificates procps xz-utils"
image docker --include="$engine"
image debian --customize-hook="chroot \"\$1\" sh -ec 'apt-get -qq clean; apt-get -qq -y install --download-only $engine'" \
  --customize-hook="sync-out /var/cache/apt/archives $out/apt"
[ -f "$out/apt/Packages" ] || (cd "$out/apt" && rm -rf partial lock && dpkg-scanpackages . >Packages 2>/dev/null)
image systemd --include=systemd-sysv,dbus
image postgres --include=postgresql,curl,busybox
image python --include=python3-pytest,git,passwd --customize-hook='chroot "$1" useradd -m -s /bin/bash dev'
# An emulated guest would take many minutes to compile Go's own library.
image go --include=golang-go,git,ca-certificates --customize-hook='chroot "$1" env -i HOME=/root PATH=/usr/bin go build std'

if [ ! -d "$out/sources" ]; then
  mkdir -p "$work/sources/toolz"
  python3 -m pip download --quiet --no-deps --no-binary toolz --dest "$work" toolz==1.0.0
  tar -xf "$work"/toolz-*.tar.gz --strip-components 1 -C "$work/sources/toolz"
  (cd "$work" && go mod download github.com/google/uuid@v1.6.0)
  cp -r --no-preserve=mode "$(go env GOMODCACHE)/github.com/google/uuid@v1.6.0" "$work/sources/uuid"
  mv "$work/sources" "$out"
fi
if [ ! -d "$out/npm" ]; then
  mkdir "$work/npm"
  (cd "$work/npm" && npm pack --silent @devcontainers/cli@0.89.0 >&2)
  mv "$work/npm" "$out"
fi
