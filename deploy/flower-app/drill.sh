#!/usr/bin/env bash
# Runs this app under `flwr run`, and fails unless the attacker is rejected in every round.
#
#   deploy/flower-app/drill.sh superlink    a SuperLink and five SuperNodes
#   deploy/flower-app/drill.sh ray          Flower's simulation, which needs flwr[simulation]
#
# With DEFENCE=grid in the environment, it runs Flower's FedAvg behind a DefendedGrid.
#
# It needs Linux and Hedgerow's environment on PATH. It runs in namespaces of its own, with no network but
# loopback, since Ray probes cloud metadata addresses as it starts; every process ends with the script.
set -euo pipefail

runtime=${1:-}
if [[ $runtime != superlink && $runtime != ray ]]; then
    echo "usage: $0 superlink|ray" >&2
    exit 2
fi
if [[ $$ != 1 || ${2:-} != --isolated ]]; then
    exec unshare --map-root-user --net --uts --pid --mount-proc --kill-child bash "$0" "$runtime" --isolated
fi
ip link set lo up
hostname localhost

app=$(dirname "$0") nodes=5 rounds=3 superlink=127.0.0.1:8000
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export FLWR_HOME=$work RAY_TMPDIR=$work FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1 RAY_USAGE_STATS_ENABLED=0
printf '[superlink.drill]\naddress = "%s"\ninsecure = true\n' $superlink >"$work/config.toml"

serve=(flower-superlink --insecure)
run=(flwr run "$app" drill --stream --run-config "nodes=$nodes rounds=$rounds defence='${DEFENCE:-strategy}'")
if [[ $runtime == ray ]]; then
    serve+=(--simulation)
    run+=(--federation-config "num-supernodes=$nodes client-resources-num-cpus=1")
fi

"${serve[@]}" >"$work/superlink.log" 2>&1 &
if ! curl --silent --noproxy '*' --retry 60 --retry-delay 1 --retry-connrefused $superlink/health >/dev/null; then
    cat "$work/superlink.log"
    exit 1
fi
if [[ $runtime == superlink ]]; then
    for ((node = 0; node < nodes; node++)); do
        flower-supernode --insecure --superlink $superlink --port $((9100 + node)) \
            --node-config "partition-id=$node num-partitions=$nodes" >"$work/node-$node.log" 2>&1 &
    done
fi
timeout 900 "${run[@]}" 2>&1 | tee "$work/run.log"

attacker=$(sed -nE 's/.*node ([0-9]+) attacks.*/\1/p' "$work"/*.log | sort -u)
caught=$(grep -cE "round [0-9]+: .* rejected .*\b${attacker:-nobody}\b" "$work/run.log" || true)
echo "The attacker, node $attacker, was rejected in $caught of $rounds rounds."
[[ $caught == "$rounds" ]]
