#!/bin/sh
# Writes the Debian tarball given first, with Node, Python, uv and Java added, to the second.
# They come from conda-forge, since Debian 12 has no Python 3.13 and no uv.
set -eu
debian=$1 out=$2
. "$(dirname "$0")/conda.sh"
need_micromamba "the tests that need Node, Python or Java in a guest"
echo "Fetching Node, Python, uv and Java for the tests with micromamba." >&2
install_at /opt/runtimes python=3.13 requests uv nodejs=22 openjdk=21
rm -rf "$prefix/include" "$prefix/share/doc" "$prefix/share/man" "$prefix/share/locale" "$prefix/share/gir-1.0" \
  "$prefix/lib/jvm/jmods" "$prefix/lib/jvm/lib/src.zip" "$prefix"/lib/*.a
write_image "$debian" "$out"
