#!/usr/bin/env bash
# Renders the plain manifests from the chart. With --check it only fails if they are stale.
set -euo pipefail
cd "$(dirname "$0")/../charts/wasm-ccm"

render() {
  echo "# Rendered from the chart and examples/$1.yaml by \`./dev manifests\`. Replace the image before you apply it."
  helm template wasm-ccm . --namespace kube-system --skip-tests --values "examples/$1.yaml" |
    grep -Ev '^(# Source: |$)|^ +(helm\.sh/chart|app\.kubernetes\.io/managed-by): '
}

for file in providers/*.yaml; do
  provider=$(basename "$file" .yaml)
  if [[ ${1:-} != --check ]]; then
    render "$provider" >"manifests/$provider.yaml"
  elif ! render "$provider" | diff --unified "manifests/$provider.yaml" -; then
    echo "charts/wasm-ccm/manifests/$provider.yaml is stale: run ./dev manifests" >&2
    exit 1
  fi
done
