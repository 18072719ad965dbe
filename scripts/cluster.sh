#!/usr/bin/env bash
# Runs an ensemble of three servers on this machine, until Ctrl-C.
# Clients use CLUSTER_PORT and the two ports after it. The servers use the next six.
set -euo pipefail

binary=${IRONKEEPER_BIN:-$(dirname "$0")/../target/release/ironkeeper}
directory=${CLUSTER_DIR:-data/cluster}
first_port=${CLUSTER_PORT:-2181}
ids=(1 2 3)
pids=()

write_config() {
    local home=$1 id port
    cat <<CONFIG
dataDir=$home
tickTime=2000
initLimit=10
syncLimit=5
4lw.commands.whitelist=ruok,srvr,mntr
admin.enableServer=false
CONFIG
    for id in "${ids[@]}"; do
        port=$((first_port + id - 1))
        echo "server.$id=127.0.0.1:$((port + 3)):$((port + 6));127.0.0.1:$port"
    done
}

# Outlives Ctrl-C, to pass on a server's last words.
prefix_lines() {
    trap '' INT
    while IFS= read -r line; do
        printf '[%s] %s\n' "$1" "$line"
    done
}

stop_servers() {
    trap '' INT TERM
    kill "${pids[@]}" 2>/dev/null || true
    wait
}

trap stop_servers EXIT
trap 'exit 0' INT TERM

for id in "${ids[@]}"; do
    home=$directory/$id
    mkdir -p "$home"
    echo "$id" >"$home/myid"
    write_config "$home" >"$home/zoo.cfg"
    "$binary" serve "$home/zoo.cfg" > >(prefix_lines "$id") 2>&1 &
    pids+=($!)
    echo "Server $id is process $!, for clients on 127.0.0.1:$((first_port + id - 1))."
done

# The others carry on when one server ends, so that a failover can be tried out.
wait "${pids[@]}"
