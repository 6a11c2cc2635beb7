#!/bin/sh
# Prints the folder that holds etcd, kube-apiserver, kubectl and helm, installing them if need be.
# With no way to get them it prints no folder and says so, which is a failure only with CI=true.
set -eu

if [ -n "${KUBEBUILDER_ASSETS:-}" ]; then
    echo "$KUBEBUILDER_ASSETS"
    exit
fi

prefix="${XDG_CACHE_HOME:-$HOME/.cache}/usher/control-plane"
complete=true
for program in etcd kube-apiserver kube-controller-manager kubectl helm; do
    [ -x "$prefix/bin/$program" ] || complete=false
done
if $complete; then
    echo "$prefix/bin"
    exit
fi

for installer in micromamba mamba conda; do
    if command -v "$installer" >/dev/null; then
        echo "installing etcd, kube-apiserver, kubectl and helm into $prefix" >&2
        if [ -d "$prefix/conda-meta" ]; then verb=install; else verb=create; fi
        "$installer" "$verb" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
            kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm=4 etcd >&2
        echo "$prefix/bin"
        exit
    fi
done

echo "skipping all that needs etcd and kube-apiserver: install micromamba, mamba or conda, or set KUBEBUILDER_ASSETS to their folder" >&2
[ "${CI:-}" != true ]
