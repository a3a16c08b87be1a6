#!/bin/sh
# Writes the Debian tarball given first, with pip, Go and Cargo added, to the second. They are there to be asked
# for their registries, so they are the newest that conda-forge has, and what only compiling needs is left out.
set -eu
debian=$1 out=$2
. "$(dirname "$0")/conda.sh"
need_micromamba "the test that needs pip, Go and Cargo in a guest"
echo "Fetching pip, Go and Cargo for the tests with micromamba." >&2
install_at /usr/local pip go-nocgo rust
rm -rf "$prefix/include" "$prefix/share" "$prefix/conda-meta" "$prefix/libexec" "$prefix"/*-conda*-linux-gnu \
  "$prefix/lib/gcc" "$prefix/lib/rustlib" "$prefix"/lib/*.a "$prefix/go/src" "$prefix/go/test" "$prefix/go/api"
write_image "$debian" "$out"
