#!/usr/bin/env bash
# Publishes and signs one version. See `./dev release --help`.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")

usage() {
  cat <<'USAGE'
Usage: ./dev release VERSION --registry HOST/PATH --key KEY [OPTIONS]

Pushes and signs HOST/PATH/wasm-ccm (the image), HOST/PATH/charts/wasm-ccm and HOST/PATH/wasm-ccm-files.

  --key KEY          A cosign private key: a file, env://NAME or a KMS address [default: $COSIGN_KEY]
  --prebuilt DIR     The Dockerfile's stage `prebuilt`, once for each architecture [default: build this machine's]
  --base IMAGE       The image to put the binary on [default: the Dockerfile's]
  --output DIR       Where a copy of the files goes [default: target/release-VERSION]
  --plain-http       The registry has no TLS
USAGE
}

die() {
  echo "release: $*" >&2
  exit 1
}

step() { printf '\n==> %s\n' "$*" >&2; }

version='' registry='' key=${COSIGN_KEY:-} output='' plain_http=false prebuilt=() base=()
while (($#)); do
  case $1 in
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
    --registry | --key | --prebuilt | --base | --output) (($# > 1)) || die "$1 needs a value" ;;&
    --registry) registry=${2#oci://} && shift ;;
    --key) key=$2 && shift ;;
    --prebuilt) prebuilt+=("$2") && shift ;;
    --base) base=(--build-arg "RUNTIME_IMAGE=$2") && shift ;;
    --output) output=$2 && shift ;;
    --plain-http) plain_http=true ;;
    -h | --help) usage && exit ;;
    -*) die "unknown option $1: see ./dev release --help" ;;
    *) [[ -z $version ]] || die "two versions, $version and $1" && version=${1#v} ;;
  esac
  shift
done
[[ $version && $registry && $key ]] || { usage >&2 && die "VERSION, --registry and --key are needed"; }

# GitHub's account names have capitals, which repository names may not.
registry=${registry%/} && registry=${registry,,}
image=$registry/wasm-ccm chart=$registry/charts/wasm-ccm files=$registry/wasm-ccm-files
output=${output:-${CARGO_TARGET_DIR:-$root/target}/release-$version}
tls_verify=true
if $plain_http; then tls_verify=false; fi

work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
# shellcheck source=scripts/buildah.sh
source "$root/scripts/buildah.sh"

# With no service in the signing config and an empty trusted root, cosign talks to the registry alone.
signing=(--yes --key "$key" --signing-config "$work/signing.json" --trusted-root "$work/trusted-root.json")

# The ELF header's machine field, by the names of OCI and of `uname -m`.
architecture_of() {
  case $(od --address-radix=n --format=x1 --skip-bytes=18 --read-bytes=2 "$1/wasm-ccm") in
    " 3e 00") echo amd64 x86_64 ;;
    " b7 00") echo arm64 aarch64 ;;
    *) die "$1/wasm-ccm is not a Linux binary for amd64 or arm64" ;;
  esac
}

check_inputs() {
  local line
  [[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] || die "$version is not a version such as 1.2.3 or 1.2.3-rc.1"
  # Without a dot or a port, some of the tools would take the name for an account on Docker Hub.
  [[ $registry =~ ^([a-z0-9-]+(\.[a-z0-9-]+)+(:[0-9]+)?|[a-z0-9-]+:[0-9]+)(/[a-z0-9][a-z0-9._-]*)*$ ]] ||
    die "--registry must be HOST[:PORT][/PATH], such as registry.example.com/team"
  grep -qxF "version = \"$version\"" "$root/Cargo.toml" || die "Cargo.toml has another version than $version"
  for line in "version: $version" "appVersion: $version"; do
    grep -qxF "$line" "$root/charts/wasm-ccm/Chart.yaml" || die "charts/wasm-ccm/Chart.yaml needs \`$line\`"
  done
  "$root/scripts/manifests.sh" --check
  if oras resolve "--plain-http=$plain_http" "$chart:$version" &>/dev/null; then
    die "$chart:$version is already published, and a release never changes: raise the version"
  fi
  mkdir "$work/files"
  cosign public-key --key "$key" >"$work/files/cosign.pub"
  cosign signing-config create --out "$work/signing.json"
  cosign trusted-root create --out "$work/trusted-root.json"
}

build_binary() {
  step "Building for this machine's architecture"
  "${buildah[@]}" build "${policy[@]}" "${in_chroot[@]}" "--tls-verify=$tls_verify" --target prebuilt \
    --output "$work/prebuilt" "$root"
  prebuilt=("$work/prebuilt")
}

add_architecture() {
  local directory=$1 names architecture machine built
  [[ -f $directory/version && -d $directory/precompiled ]] || die "$directory is not the Dockerfile's stage \`prebuilt\`"
  read -r _ built _ <"$directory/version"
  [[ $built == "$version" ]] || die "$directory holds version $built, not $version"
  names=$(architecture_of "$directory")
  read -r architecture machine <<<"$names"
  [[ ! -e $work/files/wasm-ccm-$version-linux-$machine.tar.gz ]] || die "--prebuilt names $architecture twice"

  step "Image and tarball for $architecture"
  # Some ways of passing files between machines lose their modes.
  cp --recursive "$directory/." "$work/$architecture"
  chmod --recursive u=rwX,go=rX "$work/$architecture"
  chmod 755 "$work/$architecture/wasm-ccm"
  build_from_prebuilt "$work/$architecture" "${base[@]}" "--tls-verify=$tls_verify" --platform "linux/$architecture" \
    --manifest localhost/release --label "org.opencontainers.image.version=$version"
  "$root/scripts/tarball.sh" "$work/$architecture/wasm-ccm" "$work/files" "$version" "$machine" >/dev/null
}

sign() { cosign sign "${signing[@]}" "--allow-http-registry=$plain_http" "$@"; }

publish_image() {
  step "$image"
  local sbom=$work/files/wasm-ccm-$version.spdx.json
  SYFT_CHECK_FOR_APP_UPDATE=false syft scan --quiet "file:$root/Cargo.lock" --source-name wasm-ccm \
    --source-version "$version" --output "spdx-json=$sbom"
  "${buildah[@]}" manifest push "${policy[@]}" --quiet --all "--tls-verify=$tls_verify" --digestfile "$work/digest" \
    localhost/release "docker://$image:$version"
  image_digest=$(<"$work/digest")
  sign --recursive "$image@$image_digest"
  cosign attest "${signing[@]}" "--allow-http-registry=$plain_http" --type spdxjson --predicate "$sbom" "$image@$image_digest"
}

# Both name the image by its digest, so that their signatures cover it.
package_chart_and_manifests() {
  local tag=$version@$image_digest manifest
  cp --recursive "$root/charts/wasm-ccm" "$work/chart"
  sed --in-place -e '/^# No image is published/d' -e '/^image:/,/^[^ ]/ {' -e '/^  #/d' \
    -e "s|^  repository: .*|  repository: $image|" -e "s|^  tag: .*|  tag: $tag|" -e '}' "$work/chart/values.yaml"
  helm package "$work/chart" --destination "$work/files" >/dev/null
  helm template "$work/files/wasm-ccm-$version.tgz" >"$work/rendered"
  grep -qF "image: \"$image:$tag\"" "$work/rendered" || die "the packaged chart does not name $image:$tag"
  for manifest in "$root"/charts/wasm-ccm/manifests/*.yaml; do
    sed -e 1d -e "s|localhost/wasm-ccm:$version|$image:$tag|" "$manifest" >"$work/files/wasm-ccm-${manifest##*/}"
  done
}

publish_files() {
  step "$files"
  local digest
  (cd "$work/files" && sha256sum -- *) >"$work/SHA256SUMS"
  mv "$work/SHA256SUMS" "$work/files"
  cosign sign-blob "${signing[@]}" --bundle "$work/files/SHA256SUMS.sigstore.json" "$work/files/SHA256SUMS" >/dev/null
  digest=$(cd "$work/files" && oras push "--plain-http=$plain_http" --format 'go-template={{.digest}}' \
    --artifact-type application/vnd.wasm-ccm.release.v1 "$files:$version" -- *)
  sign "$files@$digest"
  mkdir -p "$output"
  install -m 644 "$work"/files/* "$output"
}

# Last, since it marks the version as published: a run that fails before can be repeated.
publish_chart() {
  step "$chart"
  local pushed
  pushed=$(helm push "--plain-http=$plain_http" "$work/files/wasm-ccm-$version.tgz" "oci://$registry/charts" 2>&1) || die "$pushed"
  [[ $pushed =~ Digest:\ (sha256:[0-9a-f]{64}) ]] || die "helm printed no digest: $pushed"
  sign "$chart@${BASH_REMATCH[1]}" ||
    die "the chart is published but unsigned: run cosign sign on $chart@${BASH_REMATCH[1]}"
}

check_inputs
((${#prebuilt[@]})) || build_binary
for directory in "${prebuilt[@]}"; do add_architecture "$directory"; done
publish_image
package_chart_and_manifests
publish_files
publish_chart
echo "Published $version. The files are also in $output."
echo "  helm install wasm-ccm oci://$chart --version $version --namespace kube-system"
