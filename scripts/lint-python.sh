#!/bin/sh
# Runs Ruff and mypy on the Python scripts, installing them if need be.
set -eu
cd "$(dirname "$0")"

tools="${XDG_CACHE_HOME:-$HOME/.cache}/usher/lint-python"
if [ ! -x "$tools/bin/mypy" ]; then
    installer=$(command -v micromamba || command -v mamba || command -v conda)
    "$installer" create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge ruff mypy
fi

"$tools/bin/ruff" check --no-cache ./*.py
"$tools/bin/mypy" --strict --cache-dir "$tools/cache" ./*.py
