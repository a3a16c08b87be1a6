#!/bin/sh
# Writes a Debian root file system with git and Git LFS, curl, ssh and sshd, apt and a container runtime to the tarball given, for the tests.
# It unpacks the packages and runs none of their scripts, so it needs no root.
set -eu
out=$1
echo "Fetching a Debian image for the tests with apt." >&2
. "$(dirname "$0")/../internal/kernel/apt.sh"

own_apt_get install --download-only base-files base-passwd bash dash coreutils grep sed findutils tar gzip git git-lfs curl openssh-client apt dpkg diffutils libc-bin libseccomp2 \
  crun iproute2 nftables openssh-server
root=$apt_state/root
mkdir -p "$root/usr/bin" "$root/usr/sbin" "$root/usr/lib" "$root/usr/lib64"
for folder in bin sbin lib lib64; do ln -s "usr/$folder" "$root/$folder"; done
unpack_all "$root"
cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
mkdir -p "$root/var/lib/dpkg"
: >"$root/var/lib/dpkg/status"
tar -c --owner=0 --group=0 --exclude=./usr/share/doc --exclude=./usr/share/locale --exclude=./usr/share/man -C "$root" -f "$out.new" .
mv "$out.new" "$out"
