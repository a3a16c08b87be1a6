# Sourced by the scripts that add conda-forge's programs to a test image. $root is a scratch folder that stands for the image's root.
# shellcheck shell=sh
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

# need_micromamba TESTS ends the script if micromamba is missing, and in CI fails it.
need_micromamba() {
  command -v micromamba >/dev/null && return
  echo "micromamba is not installed, so $1 cannot run." >&2
  [ -z "${CI:-}" ]
  exit
}

# install_at PATH PACKAGE... installs packages to run from that path in the guest, and sets $prefix to where they lie here.
install_at() {
  prefix=$root$1
  shift
  micromamba create -y -q -p "$prefix" --relocate-prefix "${prefix#"$root"}" -c conda-forge "$@" >&2
}

# write_image BASE OUT writes the tarball BASE, with the installed packages added, to OUT.
write_image() {
  cp "$1" "$2.new"
  tar -r --owner=0 --group=0 -C "$root" -f "$2.new" ".${prefix#"$root"}"
  mv "$2.new" "$2"
}
