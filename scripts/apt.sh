#!/usr/bin/env bash
# Installs Debian packages, or names the command that does when that takes a password.
set -euo pipefail

if ! command -v apt-get >/dev/null; then
    echo "Install your system's equivalents of these Debian packages: $*" >&2
    exit 1
elif [ "$EUID" -eq 0 ]; then
    as_root=()
elif sudo --non-interactive true 2>/dev/null; then
    as_root=(sudo --non-interactive)
else
    echo "Some packages are missing. To install them, run:" >&2
    echo "    sudo apt-get update && sudo apt-get install $*" >&2
    exit 1
fi

echo "Installing $*" >&2
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
