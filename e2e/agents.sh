#!/bin/sh
# Writes what the tests of `quoll agent` need to the folder given second: the Debian tarball given first with Node
# added, which stands in for the node image, and the agents' own packages, for a mock registry to serve.
set -eu
debian=$1 out=$2
. "$(dirname "$0")/conda.sh"
need_micromamba "the tests of real agents"
echo "Fetching Node with micromamba, and the agents with npm, for the tests." >&2
trap 'rm -rf "$root" "$out.new"' EXIT
install_at /usr/local nodejs=22
rm -rf "$prefix/include" "$prefix/share" "$prefix/conda-meta" "$prefix"/lib/*.a
mkdir -p "$out.new"
write_image "$debian" "$out.new/node.tar"
env -i PATH="$prefix/bin" HOME="$root/nobody" npm config get registry --globalconfig "$root/none" >"$out.new/default-registry"

claude=2.1.358 codex=0.177.3 gemini=0.72.0 opencode=1.19.5 copilot=1.0.102
platform=linux-$(uname -m | sed 's/x86_64/x64/; s/aarch64/arm64/')
(cd "$out.new" && PATH=$PATH:$prefix/bin npm pack --silent --cache "$root/cache" "@anthropic-ai/claude-code@$claude" "@anthropic-ai/claude-code-$platform@$claude" \
  "@openai/codex@$codex" "@openai/codex@$codex-$platform" "@google/gemini-cli@$gemini" \
  "opencode-ai@$opencode" "opencode-$platform@$opencode" "@github/copilot@$copilot" "@github/copilot-$platform@$copilot" \
  detect-libc@2.1.2 >&2)
rm -rf "$out"
mv "$out.new" "$out"
