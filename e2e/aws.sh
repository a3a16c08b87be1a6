#!/bin/sh
# Writes the Debian tarball given first, with the AWS CLI added, to the second.
set -eu
debian=$1 out=$2
. "$(dirname "$0")/conda.sh"
need_micromamba "the tests that need the AWS CLI in a guest"
echo "Fetching the AWS CLI for the tests with micromamba." >&2
install_at /opt/aws awscli=2
rm -rf "$prefix/include" "$prefix/share" "$prefix/conda-meta" "$prefix"/lib/*.a "$prefix"/lib/python3*/site-packages/awscli/examples
write_image "$debian" "$out"
