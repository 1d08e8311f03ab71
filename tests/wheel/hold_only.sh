#!/bin/bash
# usage: hold_only.sh COMMAND
# The command that pip builds where the whole one lacks its libraries.
set -euxo pipefail
command=$1
name=hold-only-$$

# usage: holds SIZE ARGUMENT...
holds() {
  coproc holder { exec "$command" hold "${@:2}"; }
  local pid=$! line=
  read -r -t 60 line <&"${holder[0]}" || true
  kill "$pid"
  wait "$pid"
  [[ $line == "holding pool "*"$name"*" of $1 as member "* ]]
}
holds '4 MiB' "$name" --size 4MiB --auto-reclaim on
holds '6 MiB' --size=6MiB -- "$name"
holds '8 MiB' --option size=8MiB "$name"

# usage: refuses TEXT ARGUMENT...
refuses() {
  local status=0 said
  said=$(timeout 60 "$command" "${@:2}" 2>&1) || status=$?
  [[ $status == 2 && $said == *"$1"* ]]
}
refuses 'a command is required'
refuses libcli11-dev selftest
refuses 'NAME is required' hold
refuses 'one NAME' hold "$name" other
refuses 'has no value' hold "$name" --size
refuses 'has no value' hold "$name" --option size
refuses colour hold "$name" --colour red
