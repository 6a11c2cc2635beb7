#!/bin/sh
# Usage: package-chart.sh REPOSITORY FOLDER
# Writes the packaged chart and install.yaml into FOLDER, with REPOSITORY as their image's.
set -eu

if [ $# != 2 ] || ! echo "$1" | grep -Eqx '[a-z0-9][a-z0-9._:-]*(/[a-z0-9._-]+)+'; then
    echo "usage: package-chart.sh REPOSITORY FOLDER, with a repository in lower case and without a tag" >&2
    exit 1
fi
root=$(dirname "$0")/..
assets=$("$root/scripts/control-plane.sh")
PATH="${assets:+$assets:}$PATH"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R "$root/deploy/chart" "$work/usher"
sed "s|^  repository: .*\.invalid/.*|  repository: $1|" "$root/deploy/chart/values.yaml" >"$work/usher/values.yaml"

helm template usher "$work/usher" --namespace default >"$work/install.yaml"
if ! grep -qF "image: \"$1:" "$work/install.yaml"; then
    echo "the chart's values have no image.repository under .invalid to replace" >&2
    exit 1
fi
helm package "$work/usher" --destination "$2"
cp "$work/install.yaml" "$2"
