#!/usr/bin/env bash
# Builds a read-only root from STAGED and runs /wasm-ccm in it. Needs a mount namespace of its own.
# Usage: pod.sh STAGED ROOT BINARY PRECOMPILED UID GID WRITABLE_DIRECTORIES ARGUMENT...
set -euo pipefail
staged=$1 root=$2 binary=$3 precompiled=$4 uid=$5 gid=$6
read -ra writable <<<"$7"
shift 7

bind() {
  if [[ -d $1 ]]; then mkdir -p "$root$2"; else touch "$root$2"; fi
  mount --rbind "$1" "$root$2"
}

mount -t tmpfs -o mode=755 root "$root"
cp -R "$staged/." "$root"
# No /etc: so no resolver and no hosts file.
for directory in /usr /bin /lib /lib64 /proc /dev; do
  [[ ! -e $directory ]] || bind "$directory" "$directory"
done
mkdir -p "$precompiled"
bind "$binary" /wasm-ccm
bind "$precompiled" /precompiled
for directory in "${writable[@]}"; do
  mkdir -p "$root$directory"
  mount -t tmpfs -o mode=777 scratch "$root$directory"
done
mount -o remount,bind,ro "$root"

export HOME=/ PATH=/usr/bin:/bin WASM_CCM_PRECOMPILED_DIR=/precompiled
# A change of user clears the signal that ends the process with the test.
restrict=(setpriv --no-new-privs --pdeathsig KILL)
read -r _ _ users </proc/self/uid_map
if ((users > 1)); then
  exec unshare --root="$root" "${restrict[@]}" --reuid="$uid" --regid="$gid" --clear-groups /wasm-ccm "$@"
fi
# A user namespace has a single user, who can only be renamed.
exec unshare --map-user="$uid" --map-group="$gid" --root="$root" "${restrict[@]}" /wasm-ccm "$@"
