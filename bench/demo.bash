# shellcheck shell=bash
# What `kvroute demo` runs. Sends one workload through the real router under each shipped strategy, to simulated workers
# and KDNs, and compares them. It also simulates coding agents that outgrow the caches. Then it keeps one router up.
#
#   bash demo.bash FOLDER_OF_THE_PROGRAMS [--once]
set -euo pipefail

bin=$1
shift
scratch=$(mktemp -d)

stop_all() {
  trap '' INT TERM HUP
  local children
  mapfile -t children < <(jobs -p)
  ((${#children[@]} == 0)) || kill -KILL "${children[@]}" 2>/dev/null || true
  wait 2>/dev/null
  rm -rf "$scratch"
}
trap stop_all EXIT
trap 'exit 0' INT TERM HUP

# await PID FILE PATTERN: waits until the process has written a line that matches.
await() {
  until grep -qs "$3" "$2"; do
    kill -0 "$1" 2>/dev/null || { cat "$2" >&2; exit 1; }
    sleep 0.02
  done
}

# Starts a router with a fleet of its own, so that every strategy begins with cold caches.
declare -A data control
start() {
  "$bin/kvroute-bench" fleet --workload demo --workers 4 --cache-tokens 24576 --incompatible-workers 1 \
    >"$scratch/$1.json" &
  await $! "$scratch/$1.json" workers
  "$bin/kvroute" serve --config "$scratch/$1.json" --strategy "$1" --threads 1 \
    --listen 127.0.0.1:0 --control 127.0.0.1:0 2>"$scratch/$1.log" &
  await $! "$scratch/$1.log" 'serving on'
  data[$1]=$(sed -n 's/.*serving on \([^,]*\),.*/\1/p' "$scratch/$1.log")
  control[$1]=$(sed -n 's/.*control on \([^,]*\),.*/\1/p' "$scratch/$1.log")
}

mapfile -t strategies < <("$bin/kvroute" plugin list | sed -n 's/^\([^ :]*\):.*/\1/p')
for strategy in "${strategies[@]}"; do start "$strategy"; done

echo
echo "A KDN (Knowledge Delivery Network server) stores documents and their KV cache."
echo "Asking 320 questions about 24 documents, under ${#strategies[@]} strategies at once (about 20 s). Each has its own"
echo "router, two simulated KDNs and four simulated workers, whose caches each hold a third of the documents."
replays=()
for strategy in "${strategies[@]}"; do
  "$bin/kvroute-bench" replay --url "${data[$strategy]}" --workload demo --knowledge-as-text --label "$strategy" \
    >"$scratch/$strategy.row" 2>"$scratch/$strategy.err" &
  replays+=($!)
done
for replay in "${replays[@]}"; do wait "$replay" || { cat "$scratch"/*.err >&2; exit 1; }; done

echo
grep '^strategy' "$scratch/${strategies[0]}.row"
tail -q -n 1 "$scratch"/*.row | LC_ALL=C sort -k3,3g
shown=least_delay
echo
echo "One worker keeps its KV in another dtype. It is sent knowledge as text, and the router's log says why:"
grep -m 1 -o 'gate: KV reuse denied.*' "$scratch/cacheroute.log"

echo
echo "Coding agents on four simulated workers. 40 users' sessions fit into the caches, and 88 users' do not:"
"$bin/kvroute-bench" compare --users 40,88 --workers 4 --cache-tokens 1000000 \
  --strategies least_delay,cache_aware,warm_first,sticky
(($# == 0)) || exit 0
cat <<TEXT

The router with $shown stays up until Ctrl-C. Try:

  curl -iN ${data[$shown]}/v1/chat/completions -H 'Content-Type: application/json' -d '{"model": "simulated", "stream": true, "max_tokens": 4, "knowledge_ids": ["doc-2"], "messages": [{"role": "user", "content": "Hello"}]}'
  curl ${control[$shown]}/v1/workers

Its dashboard is at ${control[$shown]}/

TEXT
wait
