#!/bin/sh
# Prints the folder that holds containerd, its shim, ctr, runc and the CNI plugins, unpacking
# Debian's packages if need be. Installing them would start containerd as a service of this machine.
set -eu

if [ -n "${NODE_PROGRAMS:-}" ]; then
    echo "$NODE_PROGRAMS"
    exit
fi

prefix="${XDG_CACHE_HOME:-$HOME/.cache}/usher/node"
if [ ! -d "$prefix" ]; then
    if ! command -v apt-get >/dev/null; then
        echo "set NODE_PROGRAMS to a folder with containerd, its shim, ctr, runc and the CNI plugins" >&2
        exit 1
    fi
    echo "unpacking containerd, runc and the CNI plugins into $prefix" >&2
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    apt-get update -qq >&2
    apt-get download -qq containerd runc containernetworking-plugins >&2
    for package in ./*.deb; do
        dpkg --extract "$package" .
    done
    mkdir -p programs "$(dirname "$prefix")"
    cp usr/bin/containerd usr/bin/containerd-shim-runc-v2 usr/bin/ctr usr/sbin/runc \
        usr/lib/cni/bridge usr/lib/cni/host-local usr/lib/cni/loopback programs
    mv programs "$prefix"
fi
echo "$prefix"
