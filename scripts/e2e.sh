#!/bin/sh
# Builds the image and the chart as a release does, and runs each scenario of tests/e2e on a new
# cluster with one real node. docs/development/testing.md lists the variables.
set -eu
cd "$(dirname "$0")/.."

if [ "$(uname -s)" != Linux ] || [ "$(id -u)" != 0 ]; then
    echo "make e2e needs Linux and root, to give its user namespace a range of ids" >&2
    exit 1
fi
scripts/apt-install.sh ip:iproute2
unshare --user true

KUBEBUILDER_ASSETS=$(CI=true scripts/control-plane.sh)
NODE_PROGRAMS=$(scripts/node-programs.sh)
export KUBEBUILDER_ASSETS NODE_PROGRAMS

target="${CARGO_TARGET_DIR:-target}"
binary=${USHER_BINARY:-$(scripts/release-binary.sh)}
"${CARGO:-cargo}" build --example e2e

# tests/e2e/artifacts.rs has the same names.
artifacts="$target/e2e"
version=$(sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
rm -rf "$artifacts"
scripts/image.sh "$binary" "e2e.invalid/usher:$version" "$artifacts/images/usher.tar"
scripts/package-chart.sh e2e.invalid/usher "$artifacts"
scripts/image.sh "$RELEASED/usher" e2e.invalid/usher:released "$artifacts/images/released.tar"
cp -R "$RELEASED/deploy/chart" "$artifacts/released-chart"
cc -o "$artifacts/pause" tests/e2e/pause.c
scripts/image.sh "$artifacts/pause" e2e.invalid/pause:1 "$artifacts/images/pause.tar"

for scenario in ${SCENARIOS:-install upgrade}; do
    scripts/node-namespaces.sh "$target/debug/examples/e2e" "$scenario" "$artifacts"
done
