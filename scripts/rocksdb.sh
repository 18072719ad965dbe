#!/usr/bin/env bash
# Puts one build of RocksDB into the user's cache and points Cargo at it, so that every
# clone, profile and tool shares it. Compiling the C++ takes 37 CPU-minutes.
set -euo pipefail
cd "$(dirname "$0")/.."

version=$(sed -n '/^name = "librocksdb-sys"/{n;s/.*+\(.*\)"/\1/p;}' Cargo.lock)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ironkeeper
prebuilt=$cache/rocksdb-$version
compiled=$cache/rocksdb-$version-compiled
settings=.cargo/rocksdb.toml

has_prebuilt() { compgen -G "$prebuilt/conda-meta/rocksdb-$version-*.json" >/dev/null; }
has_compiled() { [ -f "$compiled/librocksdb.a" ]; }

compile() {
    echo "Compiling RocksDB $version, once for this machine. It takes about 37 CPU-minutes." >&2
    rm -f "$settings"
    cargo build --locked --release --package librocksdb-sys --target-dir "$compiled/target"
    mv "$compiled"/target/release/build/librocksdb-sys-*/out/librocksdb.a "$compiled"
    rm -rf "$compiled/target"
}

if ! has_prebuilt && ! has_compiled; then
    if command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$prebuilt" --override-channels \
            --channel conda-forge "rocksdb=$version=*_default" ||
            echo "conda-forge has no RocksDB $version for this machine." >&2
    fi
    has_prebuilt || compile
fi

if has_prebuilt; then
    printf '[env]\nROCKSDB_LIB_DIR = "%s"\n' "$prebuilt/lib" >"$settings"
else
    printf '[env]\nROCKSDB_LIB_DIR = "%s"\nROCKSDB_STATIC = "1"\n' "$compiled" >"$settings"
fi
