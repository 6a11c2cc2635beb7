#!/bin/sh
# Usage: apt-install.sh PROGRAM:PACKAGE...
# Installs the Debian package of each program that is missing.
set -eu

missing=
for pair in "$@"; do
    command -v "${pair%%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
[ -n "$missing" ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "install what Debian calls$missing" >&2
    exit 1
fi
echo "installing$missing" >&2
[ "$(id -u)" = 0 ] && as_root= || as_root=sudo
$as_root apt-get update -qq >&2
# shellcheck disable=SC2086 # One word for each package.
$as_root apt-get install -qq --yes --no-install-recommends $missing >&2
