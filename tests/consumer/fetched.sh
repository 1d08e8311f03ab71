#!/bin/bash
# Builds a consumer that gets the last commit of pinpool through FetchContent, from a git URL.
set -euxo pipefail
here=$(dirname "$(realpath "$0")")
if ! top=$(git -C "$here" rev-parse --show-toplevel); then
  echo "skipped: this is no git checkout"
  exit 77
fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake -S "$here" -B "$scratch" -G Ninja -DEXAMPLES="$top/examples" \
  -DPINPOOL_URL="file://$top" -DPINPOOL_COMMIT="$(git -C "$top" rev-parse HEAD)"
cmake --build "$scratch"
"$scratch/pipeline"
"$scratch/crash"
