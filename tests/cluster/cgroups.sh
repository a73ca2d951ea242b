# shellcheck shell=bash
# Control groups of a cluster's own. Nothing here writes to a group that it has not made.

has_cgroup_v2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

# Prints the directory below which a cluster's group goes, one for each hierarchy.
cgroup_parents() {
  local controllers path mount root
  while IFS=: read -r _ controllers path; do
    mount=/sys/fs/cgroup${controllers:+/${controllers#name=}}
    root=$(findmnt --noheadings --first-only --types cgroup,cgroup2 --output FSROOT --mountpoint "$mount") || continue
    path=$mount/${path#"$root"}
    if has_cgroup_v2; then delegating_ancestor "$path"; else realpath "$path"; fi
  done </proc/self/cgroup
}

# In version 2 a group that has processes gives its children no controllers, so the caller's own seldom serves.
delegating_ancestor() {
  local group
  group=$(realpath "$1")
  while [[ $group == /sys/fs/cgroup* ]]; do
    if (($(grep --only-matching --word-regexp -E 'cpu|memory|pids' "$group/cgroup.subtree_control" | wc -l) == 3)); then
      echo "$group"
      return
    fi
    group=$(dirname "$group")
  done
}

make_cgroup() {
  local file
  mkdir "$1"
  # In version 1 a new cpuset is empty, and takes no process.
  if has_cgroup_v2 || [[ ! -f $1/cpuset.cpus ]]; then return; fi
  for file in cpuset.cpus cpuset.mems; do cat "$1/../$file" >"$1/$file"; done
}

delegate_controllers() {
  sed -E 's/\S+/+&/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"
}

# The kernel refuses to remove a group until its last process has ended.
remove_cgroups() {
  local group deadline=$((SECONDS + 120))
  for group in "$@"; do
    while [[ -d $group ]] && ! find "$group" -depth -type d -delete 2>/dev/null; do
      ((SECONDS < deadline)) || { echo "cannot remove $group" >&2 && return 1; }
      sleep 0.2
    done
  done
}
