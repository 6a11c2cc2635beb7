#!/bin/sh
# Usage: push-image.sh REPOSITORY:TAG ARCHIVE...
# Pushes the archives of image.sh, one for each architecture, as one image. It uses Docker's logins.
set -eu

crane=$("$(dirname "$0")/conda-prefix.sh" crane)/bin/crane
image=$1
shift

manifests=
for archive in "$@"; do
    digest=$("$crane" digest --tarball "$archive")
    "$crane" push "$archive" "${image%:*}@$digest"
    manifests="${manifests:+$manifests,}${image%:*}@$digest"
done
"$crane" index append --docker-empty-base --manifest "$manifests" --tag "$image"
