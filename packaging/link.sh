#!/usr/bin/env bash
# The linker of a packaged apx on Linux. It links, sees which functions a daemon runs, and links again
# with those side by side. The kernel maps code 64 KiB at a time, so scattered among the rest they
# keep most of the binary resident.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# The lld that comes with Rust.
lld=$(rustc --print target-libdir)/../bin/gcc-ld
flags=("-B$lld" -fuse-ld=lld "-Wl,--icf=all" "-Wl,-z,pack-relative-relocs")

# Prints the functions that a daemon runs for a routine with schedule $1, until its log has $2.
functions_run() (
  export HOME=$scratch/$2 APX_HOME=$scratch/$2/home
  mkdir -p "$APX_HOME/routines"
  cd "$HOME"
  printf 'kind: shell\nschedule: "%s"\nspec: { command: echo hi }\npost_commands: [cat]\n' "$1" >"$APX_HOME/routines/job.yaml"
  valgrind --quiet --tool=callgrind --demangle=no --callgrind-out-file=calls "$scratch/apx" daemon run --quiet >&2 &
  for _ in $(seq 120); do
    grep -qsw "$2" "$APX_HOME/state/daemon.log" && break
    sleep 1
  done
  # Long enough for a round in which nothing is due.
  sleep 6
  kill $!
  wait $!
  sed -nE "s/^c?fn=\([0-9]+\) ([^']+).*/\1/p" calls
)

# The first link keeps its symbols, and goes to another place.
first=()
for argument in "$@"; do
  [[ $argument == *--strip-* ]] || first+=("$argument")
done
cc "${first[@]}" "${flags[@]}" -o "$scratch/apx"

{
  functions_run "0 0 29 2 *" ready
  functions_run every:2s ok
} | awk '!seen[$0]++' >"$scratch/order"
# The profile aborts on a panic and strips its symbols, so nothing would read the tables for unwinding.
echo 'SECTIONS { /DISCARD/ : { *(.eh_frame .gcc_except_table*) } } INSERT AFTER .text;' >"$scratch/script"
cc "$@" "${flags[@]}" "-Wl,-T,$scratch/script" "-Wl,--symbol-ordering-file=$scratch/order" -Wl,--no-warn-symbol-ordering
