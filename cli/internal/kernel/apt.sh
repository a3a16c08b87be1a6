# Sourced. Gives a script an apt of its own: the system's sources and keys, but its own lists and
# nothing installed. It needs no root and changes nothing on the system.
# It fetches for the architecture in $guest_arch, by default this machine's.
# shellcheck shell=sh
guest_arch=${guest_arch:-$(dpkg --print-architecture)}
apt_state=$(mktemp -d)
trap 'rm -rf "$apt_state"' EXIT
mkdir -p "$apt_state/lists/partial" "$apt_state/archives/partial"
: >"$apt_state/status"
# This file is read last, so it also turns off the hooks with which the system's apt changes the system.
cat >"$apt_state/conf" <<CONF
Dir::State::Lists "$apt_state/lists";
Dir::State::status "$apt_state/status";
Dir::Cache "$apt_state";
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

# download_kernel FILE fetches Debian's newest cloud kernel.
download_kernel() {
  # The first is Debian 12's newer kernel. Each depends on the package of the current version.
  for series in "linux-image-6.12-cloud-$guest_arch" "linux-image-cloud-$guest_arch"; do
    kernel=$(own_apt_cache depends "$series" 2>/dev/null | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
    [ -z "$kernel" ] || break
  done
  if [ -z "$kernel" ]; then
    echo "apt has no linux-image-cloud-$guest_arch. Only Debian's has; take the kernel from a Debian host." >&2
    exit 1
  fi
  (cd "$apt_state" && own_apt_get download "$kernel")
  mv "$apt_state"/*.deb "$1"
}

own_apt_get update
