#!/usr/bin/env bash
# Fills DIRECTORY with what an image and a release need of one architecture: BINARY, its version, and its
# built-in plugins as native code, so that a pod starts without compiling anything. It runs BINARY.
set -euo pipefail
binary=$(realpath "${1:?usage: prebuilt.sh BINARY DIRECTORY}")
directory=${2:?usage: prebuilt.sh BINARY DIRECTORY}

# The pod's user must be able to read the code, and the host ignores code that others could write.
umask 022
mkdir -p "$directory/precompiled/compiled"
install -m 755 "$binary" "$directory/wasm-ccm"
"$binary" --version >"$directory/version"

# The tests keep compiled code beside the binary too, which spares a debug build the slow compilation.
"$binary" plugin precompile "$(dirname "$binary")/plugin-cache" | while read -r _ _ file; do
  install -m 644 "$file" "$directory/precompiled/compiled/"
done
