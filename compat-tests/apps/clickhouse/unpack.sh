#!/usr/bin/env bash
# Puts Debian's ClickHouse server in the given directory.
set -euo pipefail
# shellcheck source=compat-tests/apps/debian.sh
source "$(dirname "$0")/../debian.sh"

unpack "$1" clickhouse-{common,server}
# The folder of the library is named for the architecture.
cd "$1"
ln -s lib/*-linux-* libraries
