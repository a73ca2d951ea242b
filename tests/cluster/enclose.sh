#!/usr/bin/env bash
# Runs a command as the first process of new namespaces, whose network leads nowhere. Its processes, mounts,
# links and files end with it, however it ends. Only cgroups would stay, so a process outside removes them.
# Usage: enclose.sh COMMAND..., or enclose.sh --check to learn what this machine lacks.
set -euo pipefail
# shellcheck source=tests/cluster/cgroups.sh
source "$(dirname "$0")/cgroups.sh"

prefix=wasm-ccm-cluster

lacks() {
  echo "A cluster with real kubelets needs $*" >&2
  exit 1
}

check() {
  local parent
  ((EUID == 0)) || lacks "root. Run: sudo --preserve-env env PATH=\"\$PATH\" ./dev cluster"
  unshare --net --mount --pid --uts --ipc --cgroup --fork true ||
    lacks "the right to make namespaces. A container must be privileged."
  unshare --net sh -c 'ip link add name a type bridge && ip link add name b type veth' ||
    lacks "a kernel with bridge and veth devices."
  ((${#parents[@]})) ||
    lacks "a cgroup that delegates cpu, memory and pids. Run: systemd-run --scope --property=Delegate=yes ./dev cluster"
  for parent in "${parents[@]}"; do
    [[ -w $parent ]] || lacks "to make a cgroup in $parent, which is read-only."
  done
}

# Those of a run whose janitor was killed too.
remove_abandoned_cgroups() {
  local parent group
  for parent in "${parents[@]}"; do
    for group in "$parent/$prefix".*; do
      [[ -d /proc/${group##*.} ]] || remove_cgroups "$group"
    done
  done
}

enclose() {
  local groups=("${parents[@]/%//$prefix.$$}") group leash janitor status=0
  remove_abandoned_cgroups
  exec {leash}> >(exec setsid "$0" --janitor "${groups[@]}")
  janitor=$!
  for group in "${groups[@]}"; do make_cgroup "$group"; done
  if has_cgroup_v2; then delegate_controllers "${groups[0]}"; fi

  WASM_CCM_CGROUPS=$(printf '%s\n' "${groups[@]}") setpriv --pdeathsig KILL \
    unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc "$0" --inside "$@" {leash}>&- || status=$?
  exec {leash}>&-
  wait "$janitor"
  return "$status"
}

case $1 in
  --janitor)
    # The input ends when the script that started this one does.
    cat >/dev/null
    remove_cgroups "${@:2}"
    ;;
  --inside)
    (($$ == 1))
    for directory in /run /var/lib /dev/shm; do mount -t tmpfs tmpfs "$directory"; done
    ip link set lo up
    export TMPDIR=/dev/shm WASM_CCM_TEST_ISOLATED=cluster
    exec "${@:2}"
    ;;
  *)
    mapfile -t parents < <(cgroup_parents)
    check
    [[ $1 == --check ]] || enclose "$@"
    ;;
esac
