#!/bin/sh
# Writes what the tests of `quoll agent` need to the folder given second: the Debian tarball given first with Node
# added, which stands in for the node image, and the agents' own packages, for a mock registry to serve.
set -eu
debian=$1 out=$2
if ! command -v micromamba >/dev/null; then
  echo "micromamba is not installed, so the tests of real agents cannot run." >&2
  [ -z "${CI:-}" ]
  exit
fi
echo "Fetching Node with micromamba, and Claude Code, Codex and Gemini CLI with npm, for the tests." >&2
root=$(mktemp -d)
trap 'rm -rf "$root" "$out.new"' EXIT
prefix=$root/usr/local
micromamba create -y -q -p "$prefix" --relocate-prefix /usr/local -c conda-forge nodejs=22 >&2
rm -rf "$prefix/include" "$prefix/share" "$prefix/conda-meta" "$prefix"/lib/*.a
mkdir -p "$out.new"
cp "$debian" "$out.new/node.tar"
tar -r --owner=0 --group=0 -C "$root" -f "$out.new/node.tar" ./usr/local
env -i PATH="$prefix/bin" HOME="$root/nobody" npm config get registry --globalconfig "$root/none" >"$out.new/default-registry"

claude=2.1.358 codex=0.177.3 gemini=0.72.0 platform=linux-$(uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/')
(cd "$out.new" && PATH=$PATH:$prefix/bin npm pack --silent --cache "$root/cache" "@anthropic-ai/claude-code@$claude" "@anthropic-ai/claude-code-$platform@$claude" \
  "@openai/codex@$codex" "@openai/codex@$codex-$platform" "@google/gemini-cli@$gemini" >&2)
rm -rf "$out"
mv "$out.new" "$out"
