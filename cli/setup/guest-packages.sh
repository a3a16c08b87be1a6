#!/bin/sh
# Unpacks Debian's newest cloud kernel, BusyBox, OpenSSL and CA certificates into the folder given.
# apt checks each against the archive's signature.
set -eu
out=$1
echo "Fetching the guest's kernel, BusyBox, OpenSSL and CA certificates with apt." >&2
. "$(dirname "$0")/apt.sh"

# The first is Debian 12's newer kernel. Each depends on the package of the current version.
for series in linux-image-6.12-cloud-amd64 linux-image-cloud-amd64; do
  kernel=$(own_apt_cache depends "$series" 2>/dev/null | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
  [ -z "$kernel" ] || break
done
if [ -z "$kernel" ]; then
  echo "apt has no linux-image-cloud-amd64. Build on Debian for x86-64, and copy the installation here." >&2
  exit 1
fi
own_apt_get install --download-only openssl
(cd "$apt_state/archives" && own_apt_get download "$kernel" busybox-static ca-certificates)
rm -rf "$out"
unpack_all "$out"
(cd "$apt_state/archives" && ls -- *.deb) >"$out/list"
