# Sourced. Gives a script an apt of its own, with its own lists and nothing installed. It needs no root
# and changes nothing on the system. It fetches for the architecture in $guest_arch, by default this machine's.
#
# It takes the system's sources and keys on Debian, if they have a kernel. Anywhere else it takes Debian 12 from
# $QUOLL_DEBIAN_MIRROR, or from the mirror that debootstrap knows, and holds that to Debian's archive keys.
# shellcheck shell=sh
guest_arch=${guest_arch:-$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')}
apt_state=$(mktemp -d)
trap 'rm -rf "$apt_state"' EXIT
mkdir -p "$apt_state/lists/partial" "$apt_state/archives/partial"
: >"$apt_state/status"
# This file is read last, so it also turns off the hooks with which the system's apt changes the system.
cat >"$apt_state/conf" <<CONF
Dir::State "$apt_state";
Dir::State::Lists "$apt_state/lists";
Dir::State::status "$apt_state/status";
Dir::Cache "$apt_state";
APT::System "Debian dpkg interface";
APT::Architecture "$guest_arch";
#clear APT::Architectures;
APT::Architectures { "$guest_arch"; };
Acquire::Languages "none";
Acquire::Retries "3";
APT::Install-Recommends "false";
APT::Sandbox::User "$(id -un)";
Debug::NoLocking "true";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
CONF
own_apt_get() { apt-get -c "$apt_state/conf" -qq -y "$@"; }
own_apt_cache() { apt-cache -c "$apt_state/conf" "$@"; }

# unpack_all FOLDER unpacks every package that has been downloaded.
unpack_all() {
  mkdir -p "$1"
  for deb in "$apt_state"/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x -p --no-same-owner --keep-directory-symlink -C "$1"
  done
}

# newest_kernel prints the package of Debian's newest cloud kernel, and fails if the sources have none.
newest_kernel() {
  # The first is Debian 12's newer kernel. Each depends on the package of the current version.
  for series in "linux-image-6.12-cloud-$guest_arch" "linux-image-cloud-$guest_arch"; do
    own_apt_cache depends "$series" 2>/dev/null | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p' | grep . && return
  done
  return 1
}

# download_kernel FILE fetches that package.
download_kernel() {
  (cd "$apt_state" && own_apt_get download "$(newest_kernel)")
  mv "$apt_state"/*.deb "$1"
}

give_up() {
  echo "$1" >&2
  exit 1
}

use_debians_archive() {
  mirror=${QUOLL_DEBIAN_MIRROR:-}
  if [ -z "$mirror" ]; then
    debootstrap=$(PATH=$PATH:/usr/sbin:/sbin command -v debootstrap) ||
      give_up "apt has no Debian kernel here. Install debootstrap, which knows Debian's mirror, or name one in QUOLL_DEBIAN_MIRROR."
    mirror=$(sed -n 's/^DEF_MIRROR="\(.*\)"$/\1/p' "$debootstrap")
  fi
  case $mirror in
    '' | *[[:space:]]*) give_up "There is no usable address of a Debian mirror. Put one in QUOLL_DEBIAN_MIRROR." ;;
  esac
  for keyring in /usr/share/keyrings/debian-archive-keyring.gpg /usr/share/keyrings/debian-archive-keyring.pgp ''; do
    [ ! -f "$keyring" ] || break
  done
  [ -n "$keyring" ] || give_up "Debian's archive keys are missing. Install debian-archive-keyring, or on Fedora debian-keyring."

  mkdir "$apt_state/none"
  cp "$keyring" "$apt_state/debian.gpg" # An older apt goes by the name's ending.
  cat >"$apt_state/sources.list" <<SOURCES
deb [signed-by=$apt_state/debian.gpg] ${mirror%/} bookworm main
deb [signed-by=$apt_state/debian.gpg] ${mirror%/}-security bookworm-security main
SOURCES
  cat >>"$apt_state/conf" <<CONF
Dir::Etc::SourceList "$apt_state/sources.list";
Dir::Etc::SourceParts "$apt_state/none";
Dir::Etc::Preferences "$apt_state/status";
Dir::Etc::PreferencesParts "$apt_state/none";
#clear APT::Default-Release;
#clear APT::Update::Pre-Invoke;
Acquire::AllowInsecureRepositories "false";
APT::Get::AllowUnauthenticated "false";
APT::Update::Error-Mode "any";
CONF
  own_apt_get update || give_up "Debian's archive could not be read, or its signature is not Debian's. Name another mirror in QUOLL_DEBIAN_MIRROR."
  newest_kernel >/dev/null || give_up "That mirror has no linux-image-cloud-$guest_arch. Name another in QUOLL_DEBIAN_MIRROR."
}

os_release=/etc/os-release
[ -f $os_release ] || os_release=/usr/lib/os-release
if [ -z "${QUOLL_DEBIAN_MIRROR:-}" ] && grep -qsx 'ID=debian' $os_release; then
  own_apt_get update
  newest_kernel >/dev/null || use_debians_archive
else
  use_debians_archive
fi
