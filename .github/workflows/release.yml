# A tag v<version> publishes the image in this repository's GitHub container registry, and a release
# with the binaries, the chart and install.yaml. The last two name that image. It needs no secret.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      repository: ${{ steps.image.outputs.repository }}
      image: ${{ steps.image.outputs.repository }}:${{ steps.image.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Compare the tag with the chart, and name the image
        id: image
        run: |
          version="${GITHUB_REF_NAME#v}"
          test "$(yq .appVersion deploy/chart/Chart.yaml)" = "$version"
          test "$(yq .version deploy/chart/Chart.yaml)" = "$version"
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "repository=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  ci:
    needs: version
    uses: ./.github/workflows/ci.yml

  build:
    needs: version
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, platform: linux-amd64}
          - {runner: ubuntu-24.04-arm, platform: linux-arm64}
          - {runner: macos-15-intel, platform: darwin-amd64}
          - {runner: macos-15, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    env:
      IMAGE: ${{ needs.version.outputs.image }}
      PLATFORM: ${{ matrix.platform }}
      SOURCE_URL: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build the binary
        run: |
          binary=$(scripts/release-binary.sh)
          "$binary" --version
          mkdir dist
          tar -czf "dist/usher-$PLATFORM.tar.gz" LICENSE -C "$(dirname "$binary")" usher
      - uses: actions/upload-artifact@v4
        with: {name: "binary-${{ matrix.platform }}", path: dist, if-no-files-found: error}
      - if: runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
      - if: runner.os == 'Linux'
        name: Build the image from that binary, and run it
        run: |
          make image IMAGE="$IMAGE" IMAGE_ARCHIVE="images/$PLATFORM.tar"
          docker load --input "images/$PLATFORM.tar"
          docker run --rm --pull never "$IMAGE" --version
      - if: runner.os == 'Linux'
        uses: actions/upload-artifact@v4
        with: {name: "image-${{ matrix.platform }}", path: images, if-no-files-found: error}

  publish:
    needs: [version, ci, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ${{ needs.version.outputs.image }}
      REPOSITORY: ${{ needs.version.outputs.repository }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/download-artifact@v4
        with: {pattern: "binary-*", path: dist, merge-multiple: true}
      - uses: actions/download-artifact@v4
        with: {pattern: "image-*", path: images, merge-multiple: true}
      - run: scripts/package-chart.sh "$REPOSITORY" dist
      - run: sha256sum -- * >../SHA256SUMS
        working-directory: dist
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: scripts/push-image.sh "$IMAGE" images/*.tar
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
