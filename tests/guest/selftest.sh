#!/bin/bash
# usage: selftest.sh COMMAND
# The guest has every ability but XPMEM and a GPU, so nothing else may be skipped, for root or for an
# ordinary user.
set -euo pipefail

# A copy, which another user can run wherever the build is.
command=/dev/shm/pinpool
install --mode=755 "$1" "$command"

passes_all() {
  local report
  report=$("$@" "$command" selftest) || true
  echo "$report"
  for name in cuda-ipc cuda-vmm cuda-host; do
    grep -q "^$name: skipped (cannot .*CUDA" <<<"$report"
  done
  grep -q '^xpmem: skipped' <<<"$report"
  report=$(grep -vE '^(cuda-|xpmem)' <<<"$report")
  [[ $report == "$(printf '%s: ok\n' shared numa hugepages monitor io_uring verbs window pool-map cma bounce checkpoint)" ]]
}

passes_all env
for options in bar=2 bar=2,write_combining=on,offset=3; do
  "$command" selftest window --overwrite-window "pci=$GUEST_PCI_DEVICE,$options" |
    grep '^window: ok .*given window'
done
ulimit -l 8192
echo 1 >/proc/sys/kernel/yama/ptrace_scope
passes_all setpriv --reuid=54323 --regid=54323 --clear-groups
