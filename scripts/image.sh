#!/bin/sh
# Usage: image.sh BINARY REPOSITORY:TAG ARCHIVE
# Writes a container image that runs BINARY as /usher. It needs no container engine and no root.
#
# The archive is an OCI layout with Docker's manifest beside it, so containerd, Docker, Podman and
# crane all read it. The same inputs give the same bytes.
set -eu

fail() {
    echo "$1" >&2
    exit 1
}

[ $# = 3 ] || fail "usage: image.sh BINARY REPOSITORY:TAG ARCHIVE"
binary=$1
image=$2
archive=$3
root=$(dirname "$0")/..

[ "$(uname -s)" = Linux ] || fail "an image can be built only on Linux"
echo "$image" | grep -Eqx '[a-z0-9][a-z0-9._:/-]*:[A-Za-z0-9_][A-Za-z0-9._-]*' ||
    fail "$image is not REPOSITORY:TAG, with the repository in lower case"
case $(uname -m) in
x86_64) architecture=amd64 ;;
aarch64) architecture=arm64 ;;
*) fail "there is no image for $(uname -m)" ;;
esac

# containerd takes the name as it is, and a kubelet asks for the full one.
case $image in
*[.:]*/* | localhost/*) full_name=$image ;;
*/*) full_name=docker.io/$image ;;
*) full_name=docker.io/library/$image ;;
esac

# Mozilla's roots, for the services that policies may call. This machine's may include private ones.
if [ -z "${CA_BUNDLE:-}" ]; then
    CA_BUNDLE=$("$root/scripts/conda-prefix.sh" ca-certificates)/ssl/cacert.pem
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
mkdir -p "$work/layout/blobs/sha256"

# Usage: pack FOLDER
pack() {
    (cd "$1" && LC_ALL=C tar --create --format=ustar --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -- *)
}

# Stores its input as a blob, and prints the hash.
store() {
    cat >"$work/blob"
    hash=$(sha256sum "$work/blob" | cut -d ' ' -f 1)
    mv "$work/blob" "$work/layout/blobs/sha256/$hash"
    echo "$hash"
}

# Usage: descriptor TYPE HASH
descriptor() {
    printf '"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s' \
        "$1" "$2" "$(wc -c <"$work/layout/blobs/sha256/$2")"
}

install -D -m 755 "$binary" "$work/files/usher"
install -D -m 644 "$root/LICENSE" "$work/files/LICENSE"
install -D -m 644 "$CA_BUNDLE" "$work/files/etc/ssl/certs/ca-certificates.crt"
# A release's binary needs none. A debug build needs the C library.
for library in $(ldd "$binary" 2>/dev/null | grep -o '/[^ ]*'); do
    install -D -m 755 "$library" "$work/files$library"
done
pack "$work/files" >"$work/layer"
layer=$(store <"$work/layer")

config=$(
    store <<END
{
  "architecture": "$architecture",
  "os": "linux",
  "config": {
    "User": "65532:65532",
    "Entrypoint": ["/usher"],
    "Env": ["MIMALLOC_PURGE_DELAY=100"],
    "ExposedPorts": {"8080/tcp": {}, "8443/tcp": {}},
    "Labels": {
      "org.opencontainers.image.licenses": "Apache-2.0",
      "org.opencontainers.image.source": "${SOURCE_URL:-}"
    }
  },
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$layer"]}
}
END
)
manifest=$(
    store <<END
{
  "schemaVersion": 2,
  "mediaType": "application/vnd.oci.image.manifest.v1+json",
  "config": {$(descriptor config.v1+json "$config")},
  "layers": [{$(descriptor layer.v1.tar "$layer")}]
}
END
)
cat >"$work/layout/index.json" <<END
{
  "schemaVersion": 2,
  "manifests": [{
    $(descriptor manifest.v1+json "$manifest"),
    "annotations": {"io.containerd.image.name": "$full_name", "org.opencontainers.image.ref.name": "${image##*:}"}
  }]
}
END
cat >"$work/layout/manifest.json" <<END
[{"Config": "blobs/sha256/$config", "RepoTags": ["$image"], "Layers": ["blobs/sha256/$layer"]}]
END
echo '{"imageLayoutVersion": "1.0.0"}' >"$work/layout/oci-layout"

mkdir -p "$(dirname "$archive")"
pack "$work/layout" >"$archive"
echo "wrote $image to $archive"
