# shellcheck shell=bash
# For the scripts that take a server from Debian's packages. Those are only unpacked, because
# installing them would start a service.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Package lists of our own are never stale, and need no root.
mkdir -p "$scratch/lists/partial"
apt_options=(-o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch")
apt-get -qq "${apt_options[@]}" update

# Usage: unpack DIRECTORY PACKAGE...
# Puts the packages' /usr there, and installs the libraries that they need.
unpack() {
    local destination=$1 missing=() package library
    shift
    (cd "$scratch" && apt-get -qq "${apt_options[@]}" download "$@")
    for package in "$scratch"/*.deb; do
        dpkg-deb --extract "$package" "$scratch/unpacked"
        # LLVM is large, and only compiles costly queries.
        for library in $(dpkg-deb --field "$package" Depends | grep -oP '(^|, )\Klib(?!llvm)[^ ,]+'); do
            dpkg-query --show --showformat '${db:Status-Status}\n' "$library" 2>/dev/null |
                grep -x installed >/dev/null || missing+=("$library")
        done
    done
    [ ${#missing[@]} -eq 0 ] || "$(dirname "${BASH_SOURCE[0]}")/../../scripts/apt.sh" "${missing[@]}"
    mkdir -p "$(dirname "$destination")"
    mv "$scratch/unpacked/usr" "$destination"
}
