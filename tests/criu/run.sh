#!/bin/bash
# usage: run.sh JOB
# In the guest: dumps both processes of job.cpp with CRIU, which ends them, and restores them.
set -euo pipefail

cd "$(mktemp --directory --tmpdir=/dev/shm)"
install --mode=755 "$1" job
mkdir images refused

await() {
  for ((tries = 0; tries < 1200; tries++)); do
    [[ -s failed ]] && break
    [[ -e $1 ]] && return
    sleep 0.1
  done
  echo "the job did not come to $1: $(cat failed)" && exit 1
}

run_criu() {
  criu "$@" --images-dir images --file-locks --log-file "$PWD/criu.log" -v2 ||
    { tail --lines=30 criu.log && exit 1; }
}

setsid ./job </dev/null &>/dev/null &
job=$!
await first.works
await second.works
if criu dump --tree "$job" --images-dir refused --file-locks &>/dev/null; then
  echo "CRIU has dumped without the event, so this test shows nothing" && exit 1
fi
touch checkpoint
await first.ready
await second.ready
run_criu dump --tree "$job"
wait "$job" || true
[[ ! -e /proc/$job ]]
run_criu restore --restore-detached
touch restored
await passed
echo "CRIU has dumped and restored both members"
