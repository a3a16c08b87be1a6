#!/bin/sh
# notices.sh FOLDER PROGRAM... copies the notices of Go, and of each module that one of the programs links, to the folder.
set -eu
out=$1
shift
mkdir -p "$out"
rm -f "$out/MODULES"
install -m 644 "$(go env GOROOT)/PATENTS" "$out"
# Some systems' Go keeps this one a level up.
install -m 644 "$(go env GOROOT)/LICENSE" "$out" 2>/dev/null || install -m 644 "$(go env GOROOT)/../LICENSE" "$out"

linked=$(go version -m "$@")
echo "$linked" | awk '$1 == "dep" && $2 != "quoll" { print $2 "@" $3 }' | sort -u >"$out/MODULES"
while read -r module; do
  source=$(go list -m -f '{{.Dir}}' "$module")
  # A module that includes others' code keeps their notices beside that.
  notices=$(cd "$source" && find . -name testdata -prune -o -type f ! -name '*.go' \
    \( -iname 'licen[cs]e*' -o -iname 'unlicense*' -o -iname 'copying*' -o -iname 'notice*' -o -name PATENTS \) -print)
  if [ -z "$notices" ]; then
    echo "$module has no licence file, so it cannot be shipped." >&2
    exit 1
  fi
  echo "$notices" | while read -r notice; do
    mkdir -p "$(dirname "$out/${module%@*}/$notice")"
    install -m 644 "$source/$notice" "$out/${module%@*}/$notice"
  done
done <"$out/MODULES"
