#!/usr/bin/env bash
# Puts Debian's ClickHouse server in the given directory, and installs the libraries that it needs.
# The packages are only unpacked, because installing them would start a service.
set -euo pipefail

destination=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Package lists of our own are never stale, and need no root.
mkdir -p "$scratch/lists/partial"
options=(-o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch")
apt-get -qq "${options[@]}" update
(cd "$scratch" && apt-get -qq "${options[@]}" download clickhouse-{common,server})

missing=()
for package in "$scratch"/*.deb; do
    dpkg-deb --extract "$package" "$scratch/unpacked"
    for library in $(dpkg-deb --field "$package" Depends | grep -oP '(^|, )\Klib[^ ,]+'); do
        dpkg-query --show --showformat '${db:Status-Status}\n' "$library" 2>/dev/null |
            grep -x installed >/dev/null || missing+=("$library")
    done
done
[ ${#missing[@]} -eq 0 ] || "$(dirname "$0")/../../../scripts/apt.sh" "${missing[@]}"

# The folder of the library is named for the architecture.
(cd "$scratch/unpacked/usr" && ln -s lib/*-linux-* libraries)
mkdir -p "$(dirname "$destination")"
mv "$scratch/unpacked/usr" "$destination"
