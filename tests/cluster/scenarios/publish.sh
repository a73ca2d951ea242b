#!/usr/bin/env bash
# Publishes a release of BINARY to REGISTRY, and checks it as docs/releasing.md tells users to.
# Usage, in an empty directory and a network that leads nowhere: publish.sh BINARY VERSION REGISTRY
set -euo pipefail
binary=$1 version=$2 registry=$3
scripts=$(realpath "$(dirname "$0")/../../../scripts")
work=$PWD/work
# shellcheck source=scripts/buildah.sh
source "$scripts/buildah.sh"

refuses() {
  local expected=$1 said
  shift
  if said=$("$@" 2>&1) || [[ $said != *"$expected"* ]]; then
    echo "$* did not fail with \"$expected\": $said" >&2
    exit 1
  fi
}

export COSIGN_PASSWORD=''
cosign generate-key-pair
stand_in_runtime
"${buildah[@]}" push "${policy[@]}" --quiet --tls-verify=false localhost/runtime "docker://$registry/base"
"$scripts/prebuilt.sh" "$binary" own

# The other architecture is only an ELF header. It comes first in the index, and a node that picked it would fail.
other='\xb7' other_machine=aarch64
if [[ $(uname -m) == aarch64 ]]; then other='\x3e' other_machine=x86_64; fi
mkdir -p other/precompiled
cp own/version other
{ head --bytes=18 "$binary" && printf '%b\0' "$other"; } >other/wasm-ccm

release=("$scripts/release.sh" --registry "$registry" --plain-http --key cosign.key --base "$registry/base" --output copy)
refuses "Cargo.toml has another version" "${release[@]}" 0.0.1 --prebuilt own
"${release[@]}" "v$version" --prebuilt other --prebuilt own
refuses "already published" "${release[@]}" "$version" --prebuilt own
rm -r work own other copy

trusting=(--key "$PWD/cosign.pub" --insecure-ignore-tlog)
for name in wasm-ccm charts/wasm-ccm wasm-ccm-files; do
  cosign verify "${trusting[@]}" "$registry/$name:$version" | grep -F https://sigstore.dev/cosign/sign/v1 >/dev/null
done
cosign verify-attestation "${trusting[@]}" --type spdxjson "$registry/wasm-ccm:$version" >/dev/null

oras pull --plain-http --output files "$registry/wasm-ccm-files:$version"
cd files
cosign verify-blob "${trusting[@]}" --bundle SHA256SUMS.sigstore.json SHA256SUMS
sha256sum --check SHA256SUMS
grep -q '"name":"wasmtime"' "wasm-ccm-$version.spdx.json"
name=wasm-ccm-$version-linux-$(uname -m)
tar --extract --to-stdout --file "$name.tar.gz" "$name/wasm-ccm" | cmp - "$binary"
tar --list --file "wasm-ccm-$version-linux-$other_machine.tar.gz" >/dev/null
