#!/bin/sh
# package.sh BUILT PACKAGES OUT writes a tarball, a .deb and an RPM of a built installation.
# PACKAGES is where guest-packages.sh unpacked what the kernel and the base image are made of.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
built=$1 packages=$2 out=$3
version=$("$built/bin/quoll" version | cut -d' ' -f2)
arch=$(go env GOARCH) machine=$(uname -m)
umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

name=quoll-$version-linux-$arch
tree=$work/$name
cp -R "$built" "$tree"
share=$tree/share
mkdir -p "$share/doc/quoll/copyright" "$share/man/man1" "$share/bash-completion/completions" "$share/zsh/site-functions" "$share/fish/vendor_completions.d"
"$built/bin/quoll" completion bash >"$share/bash-completion/completions/quoll"
"$built/bin/quoll" completion zsh >"$share/zsh/site-functions/_quoll"
"$built/bin/quoll" completion fish >"$share/fish/vendor_completions.d/quoll.fish"
go run "$here/manual" "$share/man/man1"
gzip -9n "$share"/man/man1/*
cp -R README.md docs "$share/doc/quoll"
cat "$here/SOURCES" "$packages/sources" >"$share/doc/quoll/SOURCES"
for notice in "$packages"/usr/share/doc/*/copyright; do
  cp "$notice" "$share/doc/quoll/copyright/$(basename "$(dirname "$notice")")"
done
chmod -R u=rwX,go=rX "$tree"
mkdir "$work/out"
tar -c --owner=0 --group=0 --sort=name -C "$work" "$name" | gzip -n >"$work/out/$name.tar.gz"

root=$work/root
mkdir "$root"
mv "$tree" "$root/usr"
rpmbuild -bb --quiet --define "_topdir $work/rpm" --define "_rpmdir $work/out" --define "_dbpath $work/rpm/db" \
  --define "_rpmfilename quoll-$version-1.$machine.rpm" --define "quoll_version $version" --define "quoll_root $root" "$here/quoll.spec"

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
