# shellcheck shell=bash
# buildah with its storage in the directory $work. Sourced by the scripts that make images.

: "${work:?}"
mkdir -p "$work/tmp"
# The conda packages put neither the policy nor netavark where buildah looks. No network is ever made.
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$work/policy.json"
cat >"$work/containers.conf" <<CONF
[engine]
helper_binaries_dir = ["$(dirname "$(command -v buildah)")/../lib/podman", "/usr/lib/podman", "/usr/libexec/podman"]
[network]
network_config_dir = "$work/tmp"
CONF
buildah=(env "TMPDIR=$work/tmp" "CONTAINERS_CONF=$work/containers.conf"
  buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs)
policy=(--signature-policy "$work/policy.json")

# For RUN steps: no container runtime, and no higher limits than we have, which root in a container cannot get.
open_files=$(ulimit -Hn) processes=$(ulimit -Hu)
in_chroot=(--isolation chroot "--ulimit=nofile=$open_files:$open_files" "--ulimit=nproc=${processes/unlimited/-1}:${processes/unlimited/-1}")

# Makes the image localhost/NAME from the directory $work/NAME, with further `buildah config` options.
stand_in() {
  local name=$1 container
  shift
  container=$("${buildah[@]}" from "${policy[@]}" scratch)
  "${buildah[@]}" copy --quiet "$container" "$work/$name" /
  "${buildah[@]}" config "$@" "$container"
  "${buildah[@]}" commit "${policy[@]}" --quiet --rm "$container" "localhost/$name" >/dev/null
}

# Makes localhost/runtime, a base that needs no registry: it has only this machine's C library.
stand_in_runtime() {
  mkdir -p "$work/runtime"
  { ldd /bin/sh && ldconfig --print-cache; } | grep -Eo '/\S*/(ld-linux\S*|lib(c|m|dl|rt|pthread|gcc_s)\.so\.[0-9]+)' |
    sort --unique | xargs cp --dereference --parents --target-directory "$work/runtime"
  stand_in runtime --env PATH=/bin
}

# Builds the Dockerfile from a directory that prebuilt.sh filled, with further `buildah build` options.
build_from_prebuilt() {
  local prebuilt=$1
  shift
  "${buildah[@]}" build "${policy[@]}" --quiet "${in_chroot[@]}" --build-context "prebuilt=$prebuilt" "$@" \
    "$(dirname "${BASH_SOURCE[0]}")/.." >/dev/null
}
