#!/usr/bin/env bash
# Usage: run.sh SECONDS [TARGET...]
# Corpora and findings are kept in target/fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=$1
shift
export PATH=$PWD/target/cargo-fuzz/bin:$PATH
export CARGO_PROFILE_RELEASE_LTO=off
[ $# -gt 0 ] || mapfile -t targets < <(cargo fuzz list)
targets+=("$@")

# Our code is all safe Rust, so no sanitizer is needed, and hence no nightly compiler.
options=(--sanitizer none --codegen-units 16 --target-dir target/fuzz/build)
cargo fuzz build "${options[@]}"
for target in "${targets[@]}"; do
    export FUZZ_CORPUS=$PWD/target/fuzz/corpus/$target
    mkdir -p "$FUZZ_CORPUS" target/fuzz/findings
    echo "Fuzzing $target for $seconds s"
    cargo fuzz run "${options[@]}" "$target" "$FUZZ_CORPUS" -- \
        -max_total_time="$seconds" -max_len=8192 -timeout=30 -rss_limit_mb=1024 \
        -artifact_prefix="target/fuzz/findings/$target-" -print_final_stats=1
done
