name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/setup-go@v6
      with:
        go-version-file: go.mod
        # A release is built from the sources alone.
        cache: false
    - name: Build the binaries, images and charts
      run: make dist DIST_VERSION="${GITHUB_REF_NAME#v}"
    - name: Attach them to a release
      env:
        GH_TOKEN: ${{ github.token }}
      run: |
        prerelease=false
        if [[ $GITHUB_REF_NAME == *-* ]]; then prerelease=true; fi
        gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes --prerelease="$prerelease"
