#!/bin/sh
# Prints the path of Chainsaw, building it if need be. CHAINSAW names one that is already there.
# With no way to get it, it prints no path and says so, which is a failure only with CI=true.
set -eu

if [ -n "${CHAINSAW:-}" ]; then
    echo "$CHAINSAW"
    exit
fi

version=0.2.12
prefix="${XDG_CACHE_HOME:-$HOME/.cache}/usher/chainsaw-$version"
if [ -x "$prefix/chainsaw" ]; then
    echo "$prefix/chainsaw"
    exit
fi

for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
        echo "building Chainsaw $version into $prefix" >&2
        work=$(mktemp -d)
        trap 'rm -rf "$work"' EXIT
        # Chainsaw uses an interface of Go's testing package that later versions have changed.
        "$installer" create --yes --quiet --prefix "$work/go" --override-channels --channel conda-forge \
            go-nocgo=1.23 >&2
        env -u GOROOT GOTOOLCHAIN=local CGO_ENABLED=0 GOBIN="$prefix" GOCACHE="$work/cache" \
            "$work/go/bin/go" install -ldflags='-s -w' "github.com/kyverno/chainsaw@v$version" >&2
        echo "$prefix/chainsaw"
        exit
    fi
done

echo "skipping all that needs Chainsaw: install micromamba, mamba or conda, or set CHAINSAW to its path" >&2
[ "${CI:-}" != true ]
