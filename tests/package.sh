#!/usr/bin/env bash
# Installs apx outside the checkout, from the packaged crate and from a git address, and runs a starter, an example's cases and the daemon with each.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}

cargo package --locked --no-verify
tar -xzf "$CARGO_TARGET_DIR"/package/apx-*.crate -C "$scratch"
cargo install --locked --debug --root "$scratch/crate" --path "$scratch"/apx-*
cargo install --locked --debug --root "$scratch/git" --git "file://$PWD"

for root in "$scratch/crate" "$scratch/git"; do (
  export APX_HOME=$root/home PATH=$root/bin:$PATH
  cd "$root"
  apx init notes && cd notes
  apx routine add post --from weekly-post --schedule manual >/dev/null
  apx routine test
  apx routine run disk-report
  apx routine add soon --schedule every:1s --message 'on time' >/dev/null
  apx daemon start
  trap 'apx daemon stop' EXIT
  for _ in $(seq 100); do apx routine history soon | grep ' ok ' && break; sleep 0.3; done
  apx routine history soon | grep ' ok ' >/dev/null
) done
echo "both installations work"
