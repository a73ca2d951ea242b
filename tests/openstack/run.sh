#!/usr/bin/env bash
# Installs OpenStack into the cache on first use, and runs a command beside it where only loopback exists.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=scripts/tools.sh
source "$here/../../scripts/tools.sh"

servers=(mysql-server=9.6.0 rabbitmq-server=4.2.5 python=3.11 uv)
home=$cache/openstack

install_openstack() {
  local manager version
  # The migrated databases go too, since they belong to these versions.
  version=$(cat "$here"/{requirements.txt,run.sh,stack.py} | sha256sum)
  [[ $(cat "$home/version" 2>/dev/null) != "$version" ]] || return 0
  manager=$(command -v micromamba mamba conda | head -n 1) || true
  [[ $manager ]] || die "OpenStack's database and message queue need micromamba, mamba or conda"
  echo "Installing OpenStack into $home"
  rm -rf "$home"
  "$manager" create --yes --quiet --prefix "$home/servers" --override-channels --channel conda-forge "${servers[@]}"
  "$home/servers/bin/uv" venv --quiet --python "$home/servers/bin/python" "$home/python"
  "$home/servers/bin/uv" pip install --quiet --python "$home/python" --requirement "$here/requirements.txt"
  echo "$version" >"$home/version"
}

locked install_openstack
namespaces=(--net --uts --pid --fork --kill-child --mount-proc)
((EUID == 0)) || namespaces+=(--map-root-user)
# The tests refuse to run without the first. The second lets them use fixed ports and addresses.
export WASM_CCM_TEST_OPENSTACK=1 WASM_CCM_TEST_ISOLATED=/dev/null
exec unshare "${namespaces[@]}" "$home/python/bin/python" -B "$here/stack.py" "$home" "$@"
