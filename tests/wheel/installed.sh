#!/bin/bash
# usage: installed.sh FOLDER PYTHON_VERSION
# Installs the wheel in dist/ that suits this Python into an empty environment, and uses it from
# there. tools/install-manylinux has made FOLDER.
set -euxo pipefail
here=$(dirname "$(realpath "$0")")
root=$here/../..
folder=$(realpath "$1")
interpreter=$folder/python-$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH LD_LIBRARY_PATH

# Runs a command with no program on the PATH but the environment's, and so with no compiler.
bare() { timeout 300 env --unset={CC,CXX} PATH="$scratch/env/bin" "$@"; }

"$interpreter/bin/python" -m venv --copies env
bare pip download --quiet --no-deps --only-binary :all: --no-index --find-links "$root/dist" pinpool
bare pip install --quiet --disable-pip-version-check --no-compile --only-binary :all: ./*.whl
"$folder/tools/bin/auditwheel" show ./*.whl | tr '\n' ' ' |
  grep -E 'consistent with +the +following +platform +tag: +"manylinux_2_(1[0-9]|2[0-8])_'

include=$(bare python -c 'import pinpool; print(pinpool.get_include())')
libraries=$(bare python -c 'import pinpool; print(pinpool.get_library_dir())')
keeper=$libraries/../libexec/pinpool-keeper
bare pinpool --version
ls "$libraries"/../../pinpool-*.dist-info/licenses/python/THIRD-PARTY-NOTICES

# Nothing is needed but glibc and libgcc_s, and nothing is looked for on the host that built it.
readelf --dynamic env/bin/pinpool env/lib/pinpool/*.so "$keeper" \
  "$libraries"/{libpinpool.so.0,../_native*.so} >dynamic
grep 'SONAME.*\[libpinpool\.so\.0\]' dynamic
if grep NEEDED dynamic | grep -vE '\[(lib(c|m|dl|pthread|rt|gcc_s|pinpool)|ld-linux.*)\.so'; then exit 1; fi
if grep -E 'R(UN)?PATH' dynamic | grep -vE '\[.ORIGIN(/\.\.)?/lib\]'; then exit 1; fi
if [[ $(echo ./*.whl) == *-abi3-* ]]; then
  "$folder/tools/bin/abi3audit" --strict --assume-minimum-abi3 3.12 "$libraries/../_native.abi3.so"
fi

# Code in other languages uses the wheel's library, built with the host's compilers.
c++ -std=c++20 -shared -fPIC -MD "$here/neighbour.cpp" -I"$include" -L"$libraries" -lpinpool \
  -Wl,-rpath,"$libraries" -o neighbour.so
grep -F "$include/tl/expected.hpp" neighbour.d
bare python "$here/one_copy.py" ./neighbour.so before
bare python "$here/one_copy.py" ./neighbour.so after
bare python "$here/forks.py" ./neighbour.so
# Once the package is imported, a library needs no search path.
"$folder/tools/bin/patchelf" --remove-rpath neighbour.so
bare python "$here/one_copy.py" ./neighbour.so after

read -r -a flags < <(PKG_CONFIG_LIBDIR=$libraries/pkgconfig pkg-config --cflags --libs pinpool)
cc "$root/examples/crash.c" "${flags[@]}" -Wl,-rpath,"$libraries" -o crash
bare ./crash
cat >CMakeLists.txt <<EOF
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)
find_package(pinpool 0.2 REQUIRED)
add_executable(pipeline "$root/examples/pipeline.cpp")
target_link_libraries(pipeline PRIVATE pinpool::pinpool)
EOF
cmake -S . -B consumer -G Ninja --log-level=WARNING --no-warn-unused-cli \
  -Dpinpool_DIR="$libraries/cmake/pinpool" -DCMAKE_DISABLE_FIND_PACKAGE_tl-expected=ON
cmake --build consumer
bare consumer/pipeline

# An example that needs a package which is not here says so, and succeeds.
use_package() {
  for example in "$root"/examples/python/*.py; do bare "$@" python -B "$example"; done
  bare "$@" pinpool selftest
  bare "$@" pinpool demo
  bare "$@" pinpool run python "$here/shared_malloc.py"
}
use_package

# Again on the sysroot's glibc 2.28, whose loader these copies of the programs now name.
sysroot=$(echo "$folder"/toolchain/*/sysroot)
for program in env/bin/python env/bin/pinpool "$keeper"; do
  "$folder/tools/bin/patchelf" --set-interpreter "$sysroot/lib64/ld-linux-x86-64.so.2" "$program"
done
old_glibc=LD_LIBRARY_PATH=$sysroot/lib64:$interpreter/lib:$folder/toolchain/lib
bare "$old_glibc" python -c 'import os; assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"'
use_package "$old_glibc"
