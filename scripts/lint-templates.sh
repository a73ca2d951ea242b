#!/usr/bin/env bash
# Checks the Python and JavaScript templates against bindings generated from wit/. Works in DIR.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
templates=$root/host/devkit/templates
mkdir -p "${1:?usage: lint-templates.sh DIR}"
cd "$1"

rm -rf python-bindings wit
cp -r "$root/wit" .

componentize-py --quiet --wit-path wit --world full-plugin bindings python-bindings
MYPYPATH=python-bindings mypy --strict --follow-imports silent "$templates"/python/*.py

cp "$templates/js/tsconfig.json" .
for role in policy provider; do
  sed "s/{{name}}/template/; s/{{world}}/$role-plugin/g" "$templates/js/package.json" >package.json
  cp "$templates/js/$role.js" plugin.js
  rm -rf bindings
  npm install --silent --include=dev --no-audit --no-fund
  npm run --silent check
done
