# Publishes the archives of `make dist` for each tag that starts with v.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          cache: false
      - run: make dist VERSION="$GITHUB_REF_NAME"
      # The kernel's licence demands its source beside it.
      - name: Add the kernel's source
        run: |
          source=$(harness/scripts/cache-dir)/linux-source-6.12
          cp "$source" "dist/linux-source-6.12.$(if dpkg-deb --info "$source" &>/dev/null; then echo deb; else echo tar.xz; fi)"
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "CHANGELOG.md has the changes and the upgrade steps." dist/*
        env:
          GH_TOKEN: ${{ github.token }}
