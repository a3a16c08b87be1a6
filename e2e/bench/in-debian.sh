#!/bin/sh
# in-debian.sh SUITE COMMAND... runs a command as root on another Debian's QEMU and peers, with this checkout and Go's
# sources at their own paths. It keeps that Debian in .build/SUITE, and makes it from this machine's own mirror.
set -eu
suite=$1
shift
root=$PWD/.build/$suite
if [ ! -d "$root" ]; then
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Created-By: Packages' 'Label: Debian' | head -n 1)
  rm -rf "$root.new"
  mmdebstrap --quiet --variant=essential --dpkgopt=force-unsafe-io \
    --include=qemu-system-x86,e2fsprogs,git,passt,virtiofsd,openssh-client,libseccomp2,ca-certificates \
    "$suite" "$root.new" "deb $mirror $suite main"
  mv "$root.new" "$root"
fi
# A process in a chroot cannot make user namespaces, so this becomes its real root.
exec unshare --mount sh -ec '
  root=$0 here=$PWD sources=$1
  shift
  mount --bind "$root" "$root"
  for dir in /dev /proc /sys /var/tmp "$here" "$sources"; do
    mkdir -p "$root$dir"
    mount --rbind "$dir" "$root$dir"
  done
  cd "$root"
  pivot_root . mnt
  cd "$here"
  PATH=/usr/bin:/usr/sbin exec "$@"' "$root" "$(go env GOROOT)" "$@"
