#!/bin/sh
# Writes the Debian tarball given first, with pip, Go and Cargo added, to the second. They are there to be asked
# for their registries, so they are the newest that conda-forge has, and what only compiling needs is left out.
set -eu
debian=$1 out=$2
if ! command -v micromamba >/dev/null; then
  echo "micromamba is not installed, so the test that needs pip, Go and Cargo in a guest cannot run." >&2
  [ -z "${CI:-}" ]
  exit
fi
echo "Fetching pip, Go and Cargo for the tests with micromamba." >&2
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
prefix=$root/usr/local
micromamba create -y -q -p "$prefix" --relocate-prefix /usr/local -c conda-forge pip go-nocgo rust >&2
rm -rf "$prefix/include" "$prefix/share" "$prefix/conda-meta" "$prefix/libexec" "$prefix"/*-conda*-linux-gnu \
  "$prefix/lib/gcc" "$prefix/lib/rustlib" "$prefix"/lib/*.a "$prefix/go/src" "$prefix/go/test" "$prefix/go/api"
cp "$debian" "$out.new"
tar -r --owner=0 --group=0 -C "$root" -f "$out.new" ./usr/local
mv "$out.new" "$out"
