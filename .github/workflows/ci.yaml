name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # The tests make namespaces and run kubelets. The runner's conda installs the tools.
      - run: sudo env "PATH=$PATH" .ci/run
