#!/bin/sh
# What `make demo` runs. Its cluster lives in a temporary folder.
set -eu
site=$(dirname "$0")/site.toml
COREHERD_DIR=$(mktemp -d)
export COREHERD_DIR
trap 'coreherd down 2>/dev/null; rm -rf "$COREHERD_DIR"' EXIT

say() { printf '\n== %s\n' "$1"; }
show() { printf '$'; for word; do
    case $word in *' '*) printf " '%s'" "$word" ;; *) printf ' %s' "$word" ;; esac
done; echo; "$@"; }

say "A simulated site, whose four nodes have 6, 8, 3 and 4 slots"
show coreherd up --config "$site" --simulate --detach
show coreherd hosts

say 'A tagged job of 12 tasks under $fill_up:4: where it would go, and then the job itself'
show coreherd plan -n 12 -c 2 --pe mpi4 --tag AVX2
show coreherd run -n 12 -c 2 --pe mpi4 --tag AVX2 -- \
    sh -c 'echo rank $COREHERD_RANK ran on $COREHERD_HOST' </dev/null

say "A job that could never run is refused, with what would fit"
if show coreherd submit -n 6 --pe mpi4 -- true; then exit 1; fi
show coreherd down

say "On this machine, for real: each task prints the CPUs that the kernel gave it"
show coreherd run --local -n 1-4 -- grep Cpus_allowed_list /proc/self/status </dev/null

say "To go on by yourself: . .venv/bin/activate && coreherd up --detach"
