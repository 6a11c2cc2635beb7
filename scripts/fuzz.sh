#!/usr/bin/env bash
# Usage: fuzz.sh SECONDS TARGET...
# Runs each target for the whole time, whatever it finds, and fails if fuzz/artifacts holds a finding.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=$1
shift
# The versions that usher is built with.
cp Cargo.lock fuzz/Cargo.lock
# Without unsafe code a sanitizer has little to find, and it would need a nightly compiler.
options=(--sanitizer none --release --debug-assertions --codegen-units 16)

status=0
for target in "$@"; do
  mkdir -p "fuzz/corpus/$target" "fuzz/artifacts/$target"
  "${CARGO:-cargo}" fuzz run "${options[@]}" "$target" "fuzz/corpus/$target" "fuzz/seeds/$target" -- \
    -dict="fuzz/dictionaries/$target.dict" -max_total_time="$seconds" -max_len=12000 \
    -timeout=10 -rss_limit_mb=512 -fork=1 -ignore_crashes=1 -ignore_timeouts=1 -ignore_ooms=1 || status=1
  if find "fuzz/artifacts/$target" -type f | grep .; then
    status=1
  fi
done
exit "$status"
