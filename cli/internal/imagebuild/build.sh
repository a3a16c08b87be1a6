# bash runs this in a builder, in the directory that the host's archive was unpacked in. The arguments are for BuildKit.
# bases/N has what belongs to the image that is mounted as the tool baseN: its key, its name and its config.
set -euo pipefail
tools=$1
shift

# load DIR ROOT TAG gives the engine an image of one layer. `docker import` cannot set all of a config, so a second
# image takes over its layer, which `docker load` does not read again.
load() {
  echo "Loading $(cat "$1/shown"), once for this folder"
  id=$(tar -c --numeric-owner --xattrs --xattrs-include='*' --exclude=./lost+found -C "$2" . | docker import -)
  layer=$(docker image inspect --format '{{index .RootFS.Layers 0}}' "$id")
  printf ', "rootfs": {"type": "layers", "diff_ids": ["%s"]}}' "$layer" | cat "$1/config" - >"$1/config.json"
  printf '[{"Config": "config.json", "RepoTags": ["%s"], "Layers": ["layer.tar"]}]' "$3" >"$1/manifest.json"
  : >"$1/layer.tar"
  tar -c -C "$1" manifest.json config.json layer.tar | docker load --quiet >/dev/null
  docker image rm "$id" >/dev/null
}

for base in bases/*; do
  [ -d "$base" ] || continue
  key=$(cat "$base/key") name=$(cat "$base/name")
  if ! docker tag "$key" "$name" 2>/dev/null; then
    load "$base" "$tools/base${base#bases/}" "$key"
    docker tag "$key" "$name"
  fi
done

export BUILDX_GIT_INFO=false BUILDX_NO_DEFAULT_ATTESTATIONS=1 BUILDKIT_PROGRESS=plain
if [ ! -d features ]; then
  exec docker buildx build --file Dockerfile --tag quoll-result "$@" context
fi
docker buildx build --file Dockerfile --tag quoll-without-features "$@" context
exec devcontainer build --workspace-folder "$PWD/features" --image-name quoll-result --omit-syntax-directive >/dev/null
