#!/bin/bash
# usage: run.sh JOB
# In the guest: dumps both processes of job.cpp with CRIU, which ends them, and restores them.
set -euo pipefail

cd "$(mktemp --directory --tmpdir=/dev/shm)"
install --mode=755 "$1" job
mkdir images unused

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
await watching
criu dump --tree "$job" --images-dir unused --file-locks &>refusal && exit 1
grep userfaultfd refusal || { cat refusal && exit 1; }
touch refused
await first.ready
await second.ready
run_criu dump --tree "$job"
wait "$job" || true
[[ ! -e /proc/$job ]]
run_criu restore --restore-detached
touch restored
await passed
echo "CRIU has dumped and restored both members"
