# Sourced. Gives a script an apt of its own: the system's sources and keys, but its own lists and
# nothing installed. It needs no root and changes nothing on the system.
# shellcheck shell=sh
apt_state=$(mktemp -d)
trap 'rm -rf "$apt_state"' EXIT
mkdir -p "$apt_state/lists/partial" "$apt_state/archives/partial"
: >"$apt_state/status"
# This file is read last, so it also turns off the hooks with which the system's apt changes the system.
cat >"$apt_state/conf" <<CONF
Dir::State::Lists "$apt_state/lists";
Dir::State::status "$apt_state/status";
Dir::Cache "$apt_state";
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

own_apt_get update
