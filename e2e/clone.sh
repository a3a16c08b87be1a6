#!/bin/sh
# Installs Quoll under the prefix given, from a clone of a local git URL that has this checkout's files.
set -eu
prefix=$PWD/$1 tools=$PWD/.build/tools
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
echo "Installing from a clone, for the tests." >&2
git init -q --bare "$work/origin"
in_origin() { git --git-dir "$work/origin" --work-tree . -c user.name=test -c user.email=test@test -c commit.gpgsign=false "$@"; }
in_origin add -A
in_origin commit -q --no-verify -m test
git clone -q "file://$work/origin" "$work/clone"
rm -rf "$prefix"
cd "$work/clone"
PATH=$tools:$PATH ./task install PREFIX="$prefix"
