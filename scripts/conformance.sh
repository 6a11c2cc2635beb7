#!/usr/bin/env bash
# Runs the conformance tests and ends with one table of their rows, then the reasons for skips.
# A test reports in lines that start with "conformance: ".
set -euo pipefail
cd "$(dirname "$0")/.."

"${CARGO:-cargo}" test --no-fail-fast --lib --test it conformance:: -- --show-output | awk '
    /^successes:/ { quiet = 1 }
    /^(failures:|test result:)/ { quiet = 0 }
    !sub(/^conformance: /, "") { if (!quiet) print; next }
    $3 == "passed," {
        rows = rows sprintf("%-18s %7d %7d %7d\n", $1, $2, $4, $6)
        passed += $2; failed += $4; skipped += $6
        next
    }
    $1 == "skipped" && $3 == "of" {
        reason = $0
        sub(/^[^:]*: /, "", reason)
        sub(/:$/, "", $4)
        reasons = reasons sprintf("%-18s %7d  %s\n", $4, $2, reason)
        next
    }
    { notes = notes $0 "\n" }
    END {
        printf "%-18s %7s %7s %7s\n%s", "corpus", "passed", "failed", "skipped", rows
        printf "%-18s %7d %7d %7d\n", "total", passed, failed, skipped
        if (reasons) printf "\n%-18s %7s  %s\n%s", "corpus", "skipped", "reason", reasons
        if (notes) printf "\n%s", notes
    }'
