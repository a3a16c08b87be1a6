#!/bin/sh
# install.sh BUILT PREFIX FOLDER copies a built installation to PREFIX, which may be relative to FOLDER.
set -eu
case $2 in
  /*) prefix=$2 ;;
  \~ | \~/*) prefix=$HOME${2#\~} ;;
  *) prefix=$3/$2 ;;
esac
cd "$1"
umask 022
# Each file is replaced whole, so VMs that are running keep the old one.
find . -type f | while read -r file; do
  mode=644
  [ ! -x "$file" ] || mode=755
  mkdir -p "$prefix/$(dirname "$file")"
  install -m "$mode" "$file" "$prefix/$file.new"
  mv -f "$prefix/$file.new" "$prefix/$file"
done
echo "Installed $prefix/bin/quoll" >&2
