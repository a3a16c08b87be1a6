#!/bin/sh
# Unpacks Debian's newest cloud kernel, BusyBox, OpenSSL, rsync and CA certificates into the folder given,
# for the architecture given.
# apt checks each against the archive's signature.
set -eu
out=$1 guest_arch=$2
echo "Fetching the guest's kernel, BusyBox, OpenSSL, rsync and CA certificates with apt." >&2
. "$(dirname "$0")/../internal/kernel/apt.sh"

download_kernel "$apt_state/archives/kernel.deb"
own_apt_get install --download-only openssl rsync
(cd "$apt_state/archives" && own_apt_get download busybox-static ca-certificates)
rm -rf "$out"
unpack_all "$out"
cp "$apt_state/archives/kernel.deb" "$out" # The tests import it.
for deb in "$apt_state"/archives/*.deb; do
  dpkg-deb --show --showformat '${Package} ${Version}: source package ${source:Package} ${source:Version}\n' "$deb"
done >"$out/sources.new"
mv "$out/sources.new" "$out/sources"
