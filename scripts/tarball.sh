#!/usr/bin/env bash
# Packs BINARY with the licence and the manual into DIRECTORY, and prints the archive's path.
# A binary that cannot run here needs two more arguments: its version, and its machine as `uname -m` names it.
set -euo pipefail
shopt -s nullglob
binary=$(realpath "${1:?usage: tarball.sh BINARY DIRECTORY}")
directory=$(realpath --canonicalize-missing "${2:?usage: tarball.sh BINARY DIRECTORY}")
cd "$(dirname "$0")/.."

version=${3:-$("$binary" --version | cut --delimiter=' ' --fields=2)}
name=wasm-ccm-$version-linux-${4:-$(uname -m)}
mkdir -p "$directory"
tar --create --gzip --file "$directory/$name.tar.gz" --owner=0 --group=0 --sort=name --transform "s,^,$name/," \
  --directory "$(dirname "$binary")" "$(basename "$binary")" --directory "$PWD" -- LICENSE docs *.md
echo "$directory/$name.tar.gz"
