#!/usr/bin/env bash
# Packs BINARY with the licence and the manual into DIRECTORY, and prints the archive's path.
set -euo pipefail
shopt -s nullglob
binary=$(realpath "${1:?usage: tarball.sh BINARY DIRECTORY}")
directory=$(realpath --canonicalize-missing "${2:?usage: tarball.sh BINARY DIRECTORY}")
cd "$(dirname "$0")/.."

read -r _ version _ < <("$binary" --version)
name=wasm-ccm-$version-linux-$(uname -m)
mkdir -p "$directory"
tar --create --gzip --file "$directory/$name.tar.gz" --owner=0 --group=0 --sort=name --transform "s,^,$name/," \
  --directory "$(dirname "$binary")" "$(basename "$binary")" --directory "$PWD" -- LICENSE docs *.md
echo "$directory/$name.tar.gz"
