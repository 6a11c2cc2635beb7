#!/bin/sh
# Compares usher with Kyverno and kube-apiserver on generated cases, inside a network namespace with
# loopback only. docs/development/testing.md lists the variables.
set -eu
cd "$(dirname "$0")/.."

KUBEBUILDER_ASSETS=$(scripts/control-plane.sh)
export KUBEBUILDER_ASSETS

target="${CARGO_TARGET_DIR:-target}"
"${CARGO:-cargo}" build --bin usher --example differential

# Root needs no user namespace, and some machines allow none.
[ "$(id -u)" = 0 ] && as_root= || as_root=--map-root-user
exec unshare --net ${as_root:+"$as_root"} sh -c 'ip link set lo up && exec "$@"' sh \
    "$target/debug/examples/differential" "${FAILURES:-$target/differential}"
