#!/bin/bash
# usage: other_releases.sh LIBRARY
# Runs programs that were built against other releases on this one's shared library.
set -euxo pipefail
here=$(dirname "$(realpath "$0")")
top=$here/../..
library=$(realpath "$1")
LD_LIBRARY_PATH=$(dirname "$library")
export LD_LIBRARY_PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# usage: link_elsewhere PROGRAM [LINKER_OPTION]
# Links PROGRAM.o to a library that has only the names which it needs. A program keeps nothing else
# of a library, and building another release would take minutes.
link_elsewhere() {
  nm --undefined-only --just-symbols "$1.o" | sed -n 's/.*pinpool.*/void &(void) {}/p' >names.c
  cc -shared -fPIC names.c -Wl,-soname,libpinpool.so.0 "${@:2}" -o libelsewhere.so
  c++ "$1.o" libelsewhere.so -Wl,-z,lazy -o "$1"
}

# usage: is_refused_at_load PROGRAM MESSAGE
is_refused_at_load() {
  if "./$1" >output 2>errors; then return 1; fi
  grep "$2" errors && [[ ! -s output ]]
}

compile=(c++ -std=c++20 -c "$here/program.cpp")
"${compile[@]}" -I"$top/include" -o same.o
c++ same.o "$library" -o same
./same | grep started
# Like release 0.1's library, this one needs versions and defines none.
mkdir unversioned
cc -shared -x c - -o unversioned/libpinpool.so.0 <<<'int puts(const char*); void f(void) { puts(""); }'
LD_LIBRARY_PATH=unversioned is_refused_at_load same 'undefined symbol: .*pinpool'

cp -r "$top/include" later_headers
sed -i 's/\(define PINPOOL_VERSION_PATCH\) .*/\1 999/' later_headers/pinpool/version.h
"${compile[@]}" -Ilater_headers -o later.o
if c++ later.o "$library" -o later 2>errors; then exit 1; fi
grep 'undefined.*_999' errors
echo 'PINPOOL_CXX_LATER { *; };' >later.map
link_elsewhere later -Wl,--version-script=later.map
is_refused_at_load later 'PINPOOL_CXX_LATER.* not found'

release_0_1=3089f98
if ! git -C "$top" archive -o "$PWD/old.tar" $release_0_1 include; then
  echo "skipped: this checkout lacks the history that has release 0.1"
  exit 77
fi
tar xf old.tar
"${compile[@]}" -Iinclude -o old.o
link_elsewhere old
is_refused_at_load old 'built against pinpool 0.1.*rebuild'
LD_BIND_NOW=1 is_refused_at_load old 'undefined symbol: .*pinpool'

cc "$here/owner.c" -I"$top/include" "$library" -o owner
cc -c "$here/peer_0_1.c" -Iinclude -o peer.o
link_elsewhere peer
./owner ./peer
LD_BIND_NOW=1 ./owner ./peer
