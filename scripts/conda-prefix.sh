#!/bin/sh
# Usage: conda-prefix.sh PACKAGE[=VERSION]
# Prints the folder into which a package of conda-forge is installed, installing it if need be.
set -eu

prefix="${XDG_CACHE_HOME:-$HOME/.cache}/usher/$(echo "$1" | tr '=' -)"
if [ ! -e "$prefix/installed" ]; then
    if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "cannot install $1: install micromamba, mamba or conda" >&2
        exit 1
    fi
    echo "installing $1 into $prefix" >&2
    rm -rf "$prefix"
    "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$1" >&2
    touch "$prefix/installed"
fi
echo "$prefix"
