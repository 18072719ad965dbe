#!/usr/bin/env bash
# Puts Debian's PostgreSQL in the given directory.
set -euo pipefail
# shellcheck source=compat-tests/apps/debian.sh
source "$(dirname "$0")/../debian.sh"

version=$(apt-cache "${apt_options[@]}" depends postgresql | grep -oP 'Depends: postgresql-\K\d+')
unpack "$1" postgresql{,-client}-"$version"
ln -s "lib/postgresql/$version/bin" "$1/programs"
