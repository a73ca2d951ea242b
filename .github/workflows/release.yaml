name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

concurrency: release

jobs:
  # Each on its own architecture, since the binary compiles its built-in plugins itself.
  build:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build --target prebuilt --output "$RUNNER_TEMP/prebuilt" .
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: ${{ runner.temp }}/prebuilt

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: ${{ runner.temp }}/prebuilt
      - run: sudo docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - run: >-
          sudo --preserve-env=COSIGN_PRIVATE_KEY,COSIGN_PASSWORD env "PATH=$PATH"
          ./dev release "$GITHUB_REF_NAME" --registry "ghcr.io/$GITHUB_REPOSITORY_OWNER" --key env://COSIGN_PRIVATE_KEY
          --prebuilt "$RUNNER_TEMP/prebuilt/amd64" --prebuilt "$RUNNER_TEMP/prebuilt/arm64" --output "$RUNNER_TEMP/files"
        env:
          COSIGN_PRIVATE_KEY: ${{ secrets.COSIGN_PRIVATE_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md." "$RUNNER_TEMP"/files/*
        env:
          GH_TOKEN: ${{ github.token }}
