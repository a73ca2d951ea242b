#!/usr/bin/env bash
# Writes the image localhost/shell:1 to ARCHIVE: this machine's `sh` and `sleep`. It also serves as each pod's sandbox.
set -euo pipefail
archive=${1:?usage: pod-image.sh ARCHIVE}
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT

programs=(/bin/sh /bin/sleep)
mkdir "$work/root"
{ printf '%s\n' "${programs[@]}" && ldd "${programs[@]}" | grep -Eo '/\S*\.so\S*'; } | sort --unique |
  xargs cp --dereference --parents --target-directory "$work/root"
tar --create --file "$work/layer.tar" --directory "$work/root" .

digest=$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)
architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
cat >"$work/config.json" <<JSON
{
  "os": "linux",
  "architecture": "$architecture",
  "config": {"Cmd": ["/bin/sleep", "infinity"]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}
}
JSON
echo '[{"RepoTags": ["localhost/shell:1"], "Config": "config.json", "Layers": ["layer.tar"]}]' >"$work/manifest.json"
tar --create --file "$archive" --directory "$work" manifest.json config.json layer.tar
