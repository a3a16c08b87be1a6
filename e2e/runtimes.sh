#!/bin/sh
# Writes the Debian tarball given first, with Node, Python, uv and Java added, to the second.
# They come from conda-forge, since Debian 12 has no Python 3.13 and no uv.
set -eu
debian=$1 out=$2
if ! command -v micromamba >/dev/null; then
  echo "micromamba is not installed, so the tests that need Node, Python or Java in a guest cannot run." >&2
  [ -z "${CI:-}" ]
  exit
fi
echo "Fetching Node, Python, uv and Java for the tests with micromamba." >&2
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
prefix=$root/opt/runtimes
micromamba create -y -q -p "$prefix" --relocate-prefix /opt/runtimes -c conda-forge python=3.13 requests uv nodejs=22 openjdk=21 >&2
rm -rf "$prefix/include" "$prefix/share/doc" "$prefix/share/man" "$prefix/share/locale" "$prefix/share/gir-1.0" \
  "$prefix/lib/jvm/jmods" "$prefix/lib/jvm/lib/src.zip" "$prefix"/lib/*.a
cp "$debian" "$out.new"
tar -r --owner=0 --group=0 -C "$root" -f "$out.new" ./opt
mv "$out.new" "$out"
