#!/usr/bin/env bash
# The first process of a simulated machine: it hides the real one, then runs containerd and a kubelet.
# Usage: machine.sh DIRECTORY KUBELET_FLAG..., in new mount, PID, UTS and IPC namespaces within enclose.sh.
# DIRECTORY has the files for its /etc in etc/ and its images in images/, and gets its /var/log in log/.
set -euo pipefail
# shellcheck source=tests/cluster/cgroups.sh
source "$(dirname "$0")/cgroups.sh"

(($$ == 1))
directory=$1
name=$(<"$directory/etc/hostname")
mapfile -t parents <<<"${WASM_CCM_CGROUPS:?}"
groups=("${parents[@]/%//$name}")

# With `bind`, only this namespace's view changes, and not the file system.
make_read_only() { mount -o remount,bind,ro "$1"; }

cover_files() {
  local path
  for path in /run /var/lib; do mount -t tmpfs -o mode=755 tmpfs "$path"; done
  mkdir -p /run/{tmp,etc,etc-work} "$directory/log"
  mount --bind "$directory/log" /var/log
  cp -R "$directory/etc/." /run/etc
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/etc-work overlay /etc
  make_read_only /
  export TMPDIR=/run/tmp XDG_RUNTIME_DIR=/run/tmp
}

# A kubelet sets these for the whole kernel, unless they have its values already.
cover_sysctls() {
  local setting copy
  mount --bind /proc/sys /proc/sys
  # These belong to the network namespace.
  mount --bind /proc/sys/net /proc/sys/net
  make_read_only /proc/sys
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    copy=$(mktemp)
    echo "${setting#*=}" >"$copy"
    mount --bind "$copy" "/proc/sys/${setting%=*}"
  done
}

# Leaves this machine's groups as the only ones that can be reached.
cover_sys() {
  local group hierarchy
  mkdir /run/cgroup
  if has_cgroup_v2; then
    mkdir "${groups[0]}/system"
    echo $$ >"${groups[0]}/system/cgroup.procs"
    delegate_controllers "${groups[0]}"
    mount --bind "${groups[0]}" /run/cgroup
  else
    mount -t tmpfs -o mode=755 tmpfs /run/cgroup
    # Such as cpu for cpu,cpuacct.
    find /sys/fs/cgroup -maxdepth 1 -type l -exec cp --no-dereference {} /run/cgroup \;
    for group in "${groups[@]}"; do
      hierarchy=/run/cgroup/$(cut -d/ -f5 <<<"$group")
      mkdir "$hierarchy"
      mount --bind "$group" "$hierarchy"
    done
  fi
  umount --lazy /sys
  mount -t sysfs sysfs /sys
  make_read_only /sys
  mount --move /run/cgroup /sys/fs/cgroup
  # Without the firmware's UUID, the kubelet reports /etc/machine-id.
  [[ ! -d /sys/class/dmi ]] || mount -t tmpfs tmpfs /sys/class/dmi
}

if [[ ! -v IN_OWN_CGROUP ]]; then
  for group in "${groups[@]}"; do
    make_cgroup "$group"
    echo $$ >"$group/cgroup.procs"
  done
  IN_OWN_CGROUP=1 exec unshare --cgroup "$0" "$@"
fi

cover_files
cover_sysctls
cover_sys
mount --make-rshared /
hostname "$name"

containerd --config /etc/containerd.toml --log-level warn &
until [[ -S /run/containerd/containerd.sock ]]; do
  kill -0 $!
  sleep 0.1
done
for image in "$directory"/images/*; do ctr --namespace k8s.io images import "$image"; done
# Root may lack the capability to raise either limit.
kubelet --config /etc/kubelet.json --kubeconfig /etc/kubeconfig.json --cloud-provider external \
  --max-open-files "$(ulimit -Hn)" --oom-score-adj "$(</proc/self/oom_score_adj)" "${@:2}" &
wait -n
