#!/usr/bin/env bash
# Puts Debian's PostgreSQL in the given directory, and installs the libraries that it needs.
# The packages are only unpacked, because installing them would start a service.
set -euo pipefail

destination=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Package lists of our own are never stale, and need no root.
mkdir -p "$scratch/lists/partial"
options=(-o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch")
apt-get -qq "${options[@]}" update
version=$(apt-cache "${options[@]}" depends postgresql | grep -oP 'Depends: postgresql-\K\d+')
(cd "$scratch" && apt-get -qq "${options[@]}" download postgresql{,-client}-"$version")

missing=()
for package in "$scratch"/*.deb; do
    dpkg-deb --extract "$package" "$scratch/unpacked"
    # LLVM is large, and only compiles costly queries.
    for library in $(dpkg-deb --field "$package" Depends | grep -oP '(^|, )\Klib(?!llvm)[^ ,]+'); do
        dpkg-query --show --showformat '${db:Status-Status}\n' "$library" 2>/dev/null |
            grep -x installed >/dev/null || missing+=("$library")
    done
done
[ ${#missing[@]} -eq 0 ] || "$(dirname "$0")/../../../scripts/apt.sh" "${missing[@]}"

ln -s "lib/postgresql/$version/bin" "$scratch/unpacked/usr/programs"
mkdir -p "$(dirname "$destination")"
mv "$scratch/unpacked/usr" "$destination"
