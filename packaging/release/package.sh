#!/bin/sh
# package.sh BUILT PACKAGES ARM OUT writes a tarball, a .deb and an RPM of a built installation.
# PACKAGES is where guest-packages.sh unpacked what the kernel and the base image are made of.
# The guest's agent lies beside it.
# For Macs it writes the source, the arm64 guest in ARM, and a formula that finds both under $RELEASE_URL.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
built=$1 packages=$2 arm=$3 out=$4
version=$("$built/bin/quoll" version | cut -d' ' -f2)
arch=$(go env GOARCH) machine=$(uname -m)
umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# credit PACKAGES SHARE PROGRAM... puts the notices of the packages, and of what the programs link, under SHARE/doc.
credit() {
  mkdir -p "$2/doc/quoll/copyright"
  cat "$here/SOURCES" "$1/sources" >"$2/doc/quoll/SOURCES"
  for notice in "$1"/usr/share/doc/*/copyright; do
    cp "$notice" "$2/doc/quoll/copyright/$(basename "$(dirname "$notice")")"
  done
  folder=$2/doc/quoll/copyright/go
  shift 2
  "$here/notices.sh" "$folder" "$@"
}

# pack NAME makes a tarball of a directory in $work, the same for the same files.
pack() { tar -c --owner=0 --group=0 --sort=name -C "$work" "$1" | gzip -n >"$work/out/$1.tar.gz"; }

name=quoll-$version-linux-$arch
tree=$work/$name
cp -R "$built" "$tree"
share=$tree/share
mkdir -p "$share/doc/quoll" "$share/man/man1" \
  "$share/bash-completion/completions" "$share/zsh/site-functions" "$share/fish/vendor_completions.d"
"$built/bin/quoll" completion bash >"$share/bash-completion/completions/quoll"
"$built/bin/quoll" completion zsh >"$share/zsh/site-functions/_quoll"
"$built/bin/quoll" completion fish >"$share/fish/vendor_completions.d/quoll.fish"
go run "$here/../../cli/manpages" "$share/man/man1"
gzip -9n "$share"/man/man1/*
cp -R README.md CHANGELOG.md SECURITY.md docs "$share/doc/quoll"
credit "$packages" "$share" "$built"/bin/* "$built"/libexec/quoll/* "$packages/../guest"
chmod -R u=rwX,go=rX "$tree"
mkdir "$work/out"
pack "$name"

guest=quoll-guest-$version-arm64 source=quoll-source-$version
mkdir "$work/$guest" "$work/$source"
cp -R "$arm/share" "$work/$guest"
credit "$arm/packages" "$work/$guest/share" "$arm/guest"
# The project's own files, and nothing else that lies in the checkout.
tar -c --exclude-vcs-ignores README.md CHANGELOG.md SECURITY.md Taskfile.yml task go.mod go.sum .ci \
  cli credd docs e2e fsd guest internal netd packaging policies schemas supervisor vmmd | tar -x -C "$work/$source"
pack "$guest"
pack "$source"
sum() { sha256sum <"$work/out/$1.tar.gz" | cut -c-64; }
url=$(printf %s "${RELEASE_URL%/}" | sed 's/[|&\]/\\&/g')
sed "s|@URL@|$url|; s/@VERSION@/$version/; s/@SOURCE_SUM@/$(sum "$source")/; s/@GUEST_SUM@/$(sum "$guest")/" \
  "$here/quoll.rb" >"$work/out/quoll.rb"

root=$work/root
mkdir "$root"
mv "$tree" "$root/usr"
rpmbuild -bb --quiet --define "_topdir $work/rpm" --define "_rpmdir $work/out" --define "_dbpath $work/rpm/db" \
  --define "_rpmfilename quoll-$version-1.$machine.rpm" --define "quoll_version $version" \
  --define "quoll_root $root" "$here/quoll.spec"

mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
install -D -m 644 "$here/apparmor" "$root/etc/apparmor.d/quoll"
size=$(du -sk "$root" | cut -f1)
install -D -m 755 -t "$root/DEBIAN" "$here/postinst" "$here/postrm"
echo /etc/apparmor.d/quoll >"$root/DEBIAN/conffiles"
sed "s/@VERSION@/$version/; s/@ARCH@/$arch/; s/@SIZE@/$size/" "$here/control" >"$root/DEBIAN/control"
dpkg-deb --root-owner-group -Zzstd -z9 --build "$root" "$work/out/quoll_${version}_$arch.deb" >/dev/null

rm -rf "$out"
mkdir -p "$out"
mv "$work"/out/* "$out"
ls "$out"/*
