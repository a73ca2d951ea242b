#!/usr/bin/env bash
# Builds the Dockerfile's image from an already built BINARY, and writes it to ARCHIVE for `ctr images import`.
# It needs root and buildah, but no network: the base is a stand-in with this machine's C library.
set -euo pipefail
usage="usage: image.sh BINARY ARCHIVE NAME:TAG"
binary=${1:?$usage} archive=${2:?$usage} name=${3:?$usage}
scripts=$(dirname "$0")
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
# shellcheck source=scripts/buildah.sh
source "$scripts/buildah.sh"

"$scripts/prebuilt.sh" "$binary" "$work/prebuilt"
stand_in_runtime
rm -f "$archive"
build_from_prebuilt "$work/prebuilt" --pull=never --build-arg RUNTIME_IMAGE=localhost/runtime \
  --tag "docker-archive:$archive:$name"
