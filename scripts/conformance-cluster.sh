#!/bin/sh
# Runs the corpus's Chainsaw tests inside a network namespace with loopback only, since some of them
# name outside hosts and run scripts. docs/development/testing.md lists the variables.
set -eu
cd "$(dirname "$0")/.."

# With CI=true a skip would pass for a success.
skip() {
    if [ "${CI:-}" = true ]; then
        echo "cannot run the Chainsaw tests: $1" >&2
        exit 1
    fi
    echo "skipping the Chainsaw tests: $1"
    exit
}

isolated() {
    # Root needs no user namespace, and some machines allow none.
    [ "$(id -u)" = 0 ] && as_root= || as_root=--map-root-user
    unshare --net ${as_root:+"$as_root"} sh -c 'ip link set lo up && exec "$@"' sh "$@"
}

suites="${CORPUS:-corpus}/kyverno-cluster"
[ -d "$suites" ] || skip "$suites is no folder; run 'make corpus' or set CORPUS"
isolated true || skip "cannot make a network namespace with unshare and ip"

KUBEBUILDER_ASSETS=$(scripts/control-plane.sh)
CHAINSAW=$(scripts/chainsaw.sh)
if [ -z "$KUBEBUILDER_ASSETS" ] || [ -z "$CHAINSAW" ]; then skip "a program is missing"; fi
export KUBEBUILDER_ASSETS CHAINSAW
# The runner cannot install them from within its namespace.
scripts/conda-prefix.sh crane=0.21 >/dev/null
scripts/conda-prefix.sh cosign=3.0.4 >/dev/null

target="${CARGO_TARGET_DIR:-target}"
runner="$target/debug/examples/chainsaw"
if [ -z "${USHER_BINARY:-}" ]; then
    "${CARGO:-cargo}" build --bin usher --example chainsaw
elif [ ! -x "$runner" ] || [ -n "$(find tests/chainsaw tests/support -name '*.rs' -newer "$runner")" ]; then
    "${CARGO:-cargo}" build --example chainsaw
fi

isolated "$runner" "$suites" "${FAILURES:-$target/conformance-cluster}"
