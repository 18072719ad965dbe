#!/usr/bin/env bash
# Packs a binary into a tarball and a Debian package. Usage: dist.sh BINARY DIRECTORY
set -euo pipefail
cd "$(dirname "$0")/.."

binary=$1 out=$2
version=$("$binary" -V | cut -d' ' -f2)
name=ironkeeper-$version-linux-$(uname -m)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$out"

# A binary that was linked to the cached RocksDB takes that along, with what it needs.
install_binary() {
    local prefix=$1 cache
    install -D --strip "$binary" "$prefix/bin/ironkeeper"
    cache=$(patchelf --print-rpath "$binary")
    [ -n "$cache" ] || return 0
    ldd "$binary" | awk -v cache="$cache" 'index($3, cache) == 1 { print $3 }' |
        xargs install -D --mode 644 --target-directory "$prefix/lib/ironkeeper"
    # shellcheck disable=SC2016 # The loader expands it.
    patchelf --set-rpath '$ORIGIN/../lib/ironkeeper' "$prefix/bin/ironkeeper"
}

tree=$scratch/$name
install_binary "$tree"
cp -R CHANGELOG.md LICENSE README.md bin docs grafana "$tree"
# The builder's own settings and stores may be in conf too.
cp --parents conf/{zoo_sample.cfg,compose.yaml,kubernetes.yaml,docker-entrypoint.sh,*.service} "$tree"
tar --create --gzip --owner 0 --group 0 --file "$out/$name.tar.gz" --directory "$scratch" "$name"

root=$scratch/debian
install_binary "$root/usr"
install -D bin/zkServer.sh "$root/usr/share/ironkeeper/bin/zkServer.sh"
cp -R grafana "$root/usr/share/ironkeeper"
install -D --mode 644 --target-directory "$root/usr/share/doc/ironkeeper" CHANGELOG.md LICENSE README.md docs/*
install -D --mode 644 --target-directory "$root/lib/systemd/system" conf/ironkeeper.service
mkdir -p "$root/etc/ironkeeper" "$root/DEBIAN"
sed 's|^dataDir=.*|dataDir=/var/lib/ironkeeper|' conf/zoo_sample.cfg >"$root/etc/ironkeeper/zoo.cfg"
echo /etc/ironkeeper/zoo.cfg >"$root/DEBIAN/conffiles"
cat >"$root/DEBIAN/control" <<CONTROL
Package: ironkeeper
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The Ironkeeper project
Depends: adduser, libc6 (>= $(getconf GNU_LIBC_VERSION | cut -d' ' -f2)), libstdc++6, libssl3, libgssapi-krb5-2
Section: net
Priority: optional
Description: drop-in replacement for Apache ZooKeeper
CONTROL
install /dev/stdin "$root/DEBIAN/postinst" <<'SCRIPT'
#!/bin/sh -e
adduser --quiet --system --group --no-create-home --home /var/lib/ironkeeper ironkeeper
chown ironkeeper: /etc/ironkeeper
[ ! -d /run/systemd/system ] || systemctl daemon-reload
SCRIPT
install /dev/stdin "$root/DEBIAN/prerm" <<'SCRIPT'
#!/bin/sh -e
[ "$1" != remove ] || [ ! -d /run/systemd/system ] || systemctl stop ironkeeper
SCRIPT
dpkg-deb -Zgzip --root-owner-group --build "$root" "$out"
