# A tag v<version> publishes the image that the chart names, and a release with the chart,
# install.yaml and the CLI. It needs the secrets REGISTRY_USERNAME and REGISTRY_TOKEN.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    outputs:
      image: ${{ steps.chart.outputs.image }}
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - name: Hold the tag against the chart
        id: chart
        run: |
          version="${GITHUB_REF_NAME#v}"
          test "$(yq .appVersion deploy/chart/Chart.yaml)" = "$version"
          echo "image=$(yq .image.repository deploy/chart/values.yaml):$version" >>"$GITHUB_OUTPUT"
      - run: rustup toolchain install 1.95 --component rustfmt,clippy && rustup default 1.95
      - run: .ci/run

  image:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    env:
      IMAGE: ${{ needs.check.outputs.image }}-${{ matrix.arch }}
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - uses: docker/login-action@v3
        with:
          username: ${{ secrets.REGISTRY_USERNAME }}
          password: ${{ secrets.REGISTRY_TOKEN }}
      - run: make image IMAGE="$IMAGE"
      - run: docker run --rm "$IMAGE" --version
      - run: docker push "$IMAGE"
      - name: Take the static binary out of the image
        run: |
          docker cp "$(docker create "$IMAGE"):/usher" usher
          tar -czf "usher-linux-$ARCH.tar.gz" usher LICENSE
      - uses: actions/upload-artifact@v4
        with: {name: "linux-${{ matrix.arch }}", path: "usher-*.tar.gz"}

  macos:
    needs: check
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 && cargo +1.95 build --release --locked --bin usher
      - run: tar -czf usher-darwin-arm64.tar.gz LICENSE -C target/release usher
      - uses: actions/upload-artifact@v4
        with: {name: darwin-arm64, path: "usher-*.tar.gz"}

  publish:
    needs: [check, image, macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      IMAGE: ${{ needs.check.outputs.image }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - uses: azure/setup-helm@v4
      - uses: docker/login-action@v3
        with:
          username: ${{ secrets.REGISTRY_USERNAME }}
          password: ${{ secrets.REGISTRY_TOKEN }}
      - run: docker buildx imagetools create --tag "$IMAGE" "$IMAGE-amd64" "$IMAGE-arm64"
      - run: helm package deploy/chart --destination dist && cp deploy/install.yaml dist/
      - run: sha256sum -- * >../SHA256SUMS
        working-directory: dist
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* SHA256SUMS
