#!/usr/bin/env bash
# Puts Prometheus at the given path, and promtool beside it: those on PATH, or else Debian's.
# The package is only unpacked, because installing it would start a service.
set -euo pipefail

destination=$1
mkdir -p "$(dirname "$destination")"

if installed=$(command -v prometheus); then
    ln -sf "$installed" "$(command -v promtool)" "$(dirname "$destination")"
    exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Package lists of our own are never stale, and need no root.
mkdir -p "$scratch/lists/partial"
apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch")
(
    cd "$scratch"
    "${apt[@]}" update
    "${apt[@]}" download prometheus
    dpkg-deb --extract prometheus_*.deb unpacked
)
mv "$scratch"/unpacked/usr/bin/{promtool,prometheus} "$(dirname "$destination")"
