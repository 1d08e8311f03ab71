"""`pinpool run`, and programs that nobody here wrote under it."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import unittest
from pathlib import Path

from command_support import CommandTest, as_ordinary_user

LIBRARY = "libpinpool-malloc.so"
# Prints whether a buffer of the given size lies in the heap.
IS_IN_HEAP = """
import ctypes, sys
buffer = bytearray(int(sys.argv[1]))
address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
is_shared = ctypes.CDLL(None).pinpool_mem_is_shared
print(bool(is_shared(ctypes.c_void_p(address), ctypes.c_size_t(1)) & 1))
"""


class RunTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.lone_copy, self.command = self.command, os.environ["TESTED_COMMAND"]

    def output_of(self, *words, **options):
        output, errors = self.finish(self.start("run", *words, cwd=self.folder, **options))
        self.assertEqual(errors, "")
        return output

    def is_in_heap(self, size, **variables):
        words = (sys.executable, "-c", IS_IN_HEAP, str(size))
        return self.output_of(*words, env=os.environ | variables) == b"True\n"

    def move_to(self, name):
        """Copies the command and its library to a prefix of that name."""
        build, prefix = Path(self.command).parents[1], self.folder / name
        for file in (Path(self.command), *build.glob(f"lib*/**/pinpool/{LIBRARY}")):
            (copy := prefix / file.relative_to(build)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
        self.command = prefix / "bin" / "pinpool"


class Run(RunTest):
    def test_the_least_size_is_an_option(self):
        self.assertEqual([self.is_in_heap(size) for size in (60_000, 70_000)], [False, True])
        self.assertFalse(self.is_in_heap(70_000, PINPOOL_MALLOC_MIN_SIZE='"1 MiB"'))
        self.assertTrue(self.is_in_heap(10_000, PINPOOL_MALLOC_MIN_SIZE="8k"))
        wrong = os.environ | {"PINPOOL_MALLOC_MIN_SIZE": "big"}
        self.fails('"big" for PINPOOL_MALLOC_MIN_SIZE', "run", "true", env=wrong)

    def test_arguments_signals_and_the_exit_status_are_the_programs(self):
        words = ["--help", "[a,b]", "", "two words"]
        self.assertEqual(self.output_of("--", "printf", "%s|", *words), b"--help|[a,b]||two words|")
        self.finish(self.start("run", "sh", "-c", "exit 42"), 42)
        self.finish(self.start("run", "sh", "-c", "kill -PIPE $$"), -signal.SIGPIPE)

    def test_the_users_own_preload_stays(self):
        variables = os.environ | {"LD_PRELOAD": "libm.so.6"}
        preloaded = self.output_of("printenv", "LD_PRELOAD", env=variables).decode()
        self.assertRegex(preloaded, rf"{LIBRARY}:libm.so.6\n")

    def test_a_run_within_a_run_has_only_its_own_library(self):
        outer = self.command
        self.move_to("prefix")
        inner, self.command = self.command, outer
        preloaded = self.output_of(inner, "run", "printenv", "LD_PRELOAD").decode()
        self.assertRegex(preloaded, rf"^[^:]*/prefix/[^:]*{LIBRARY}\n")

    def build(self, name, source, *flags):
        build = ["c++", "-x", "c++", "-o", self.folder / name, "-", *flags]
        subprocess.run(build, input=source, check=True)

    def test_new_is_served_in_a_program_that_links_an_allocator(self):
        source = b"""#include <dlfcn.h>
            int main() {
              auto is_shared = (bool (*)(void*, long))dlsym(RTLD_DEFAULT, "pinpool_mem_is_shared");
              return is_shared(new char[1 << 20], 1) ? 0 : 1;
            }"""
        self.build("linked", source, "-l:libjemalloc.so.2")
        self.assertEqual(self.output_of("./linked"), b"")

    def test_a_programs_own_new_and_delete_stay_a_pair(self):
        source = b"""#include <cstddef>
            char arena[4 << 20];
            int live = 0;
            void* operator new(std::size_t) { return ++live, arena; }
            void operator delete(void* block) noexcept { live -= block == arena; }
            struct Large { char bytes[1 << 20]; };
            int main() {
              live = 0;
              delete new Large;
              delete[] new Large[2];
              return new Large[2] == (void*)arena && live == 1 ? 0 : 1;
            }"""
        self.build("replacing", source, "-Wl,--no-as-needed", "-l:libjemalloc.so.2")
        self.assertEqual(self.output_of("./replacing"), b"")

    def test_new_throws_in_the_plug_in_of_a_c_program(self):
        source = b"""#include <new>
            extern "C" bool throws(unsigned long size) try { return !new char[size]; }
            catch (const std::bad_alloc&) { return true; }"""
        self.build("plug-in.so", source, "-shared", "-fPIC")
        script = "from ctypes import *; print(CDLL('./plug-in.so').throws(c_ulong(1 << 60)) & 1)"
        (operators,) = Path(self.command).parents[1].glob("lib*/**/pinpool/libpinpool-new.so")
        variables = os.environ | {"LD_PRELOAD": str(operators)}
        self.assertEqual(self.output_of(sys.executable, "-c", script, env=variables), b"1\n")

    def test_a_program_that_calls_its_allocator_by_name_keeps_it(self):
        source = b"""#include <cstdlib>
            extern "C" void tc_free_sized(void*, std::size_t);
            int main() { tc_free_sized(std::malloc(1 << 20), 1 << 20); }"""
        variables = os.environ | {"PINPOOL_LOG": "warning"}
        for kind in ("-pie", "-no-pie"):
            self.build("by-name", source, kind, "-l:libtcmalloc_minimal.so.4")
            words = ("run", self.folder / "by-name")
            self.fails("as in tc_free_sized", *words, status=0, env=variables)

    def test_libcs_own_free_takes_a_block_behind_a_wrapper_of_free(self):
        source = b"""#include <dlfcn.h>
            extern "C" void free(void* block) {
              static auto next = (void (*)(void*))dlsym(RTLD_NEXT, "free");
              next(block);
            }"""
        self.build("wrapper.so", source, "-shared", "-fPIC")
        script = """from ctypes import *
libc = CDLL("libc.so.6")
libc.strdup.restype = c_void_p
libc.free(c_void_p(libc.strdup(b"x" * 200_000)))"""
        variables = os.environ | {"LD_PRELOAD": str(self.folder / "wrapper.so")}
        self.assertEqual(self.output_of(sys.executable, "-c", script, env=variables), b"")

    def test_a_deep_bound_plug_in_may_be_loaded_by_an_earlier_constructor(self):
        plug_in = b'#include <cstdlib>\nextern "C" void release(void* block) { free(block); }'
        self.build("plug-in.so", plug_in, "-shared", "-fPIC")
        library = b"""#include <dlfcn.h>
            void* plug_in = dlopen("./plug-in.so", RTLD_NOW | RTLD_DEEPBIND);"""
        self.build("early.so", library, "-shared", "-fPIC")
        source = b"""#include <cstdlib>
            #include <dlfcn.h>
            extern void* plug_in;
            int main() { ((void (*)(void*))dlsym(plug_in, "release"))(malloc(1 << 20)); }"""
        self.build("host", source, "-x", "none", self.folder / "early.so")
        self.assertEqual(self.output_of("./host"), b"")

    def test_glibcs_debugging_malloc_stays_the_next_allocator(self):
        variables = {"LD_PRELOAD": "libc_malloc_debug.so.0", "MALLOC_CHECK_": "3"}
        self.assertTrue(self.is_in_heap(1 << 20, **variables))
        overrun = """from ctypes import *
program = CDLL(None)
program.malloc.restype = c_void_p
block = c_void_p(program.malloc(20))
memset(block, 0, 21)
program.free(block)"""
        words = ("run", sys.executable, "-c", overrun)
        self.finish(self.start(*words))
        self.finish(
            self.start(*words, env=os.environ | variables, cwd=self.folder), -signal.SIGABRT
        )

    def test_the_first_allocation_may_come_under_the_lock_of_libcs_locales(self):
        """As in every program that links p11-kit, which GnuTLS and so libcurl do."""
        source = b"""#include <locale.h>
            #include <string.h>
            #include <unistd.h>
            static locale_t made;
            static void early(void) { made = newlocale(LC_ALL_MASK, "POSIX", 0); }
            __attribute__((section(".preinit_array"), used)) static void (*entry)(void) = early;
            int main(void) { alarm(10); strerror(1); freelocale(made); }"""
        subprocess.run(
            ["cc", "-x", "c", "-o", self.folder / "early", "-"], input=source, check=True
        )
        self.assertEqual(self.output_of("./early"), b"")

    def test_it_brings_no_cxx_library_into_a_program(self):
        mapped = self.output_of("cat", "/proc/self/maps").decode()
        self.assertIn(LIBRARY, mapped)
        self.assertNotIn("libstdc++", mapped)

    def test_its_folder_may_have_a_space(self):
        self.move_to("a prefix")
        self.assertTrue(self.is_in_heap(1 << 20))

    def test_what_cannot_run_is_named(self):
        self.fails('cannot run "no such program"', "run", "no such program", status=127)
        self.fails("Permission denied", "run", self.folder, status=126)
        self.fails("needs a program", "run", "--flag", "true", status=2)
        self.move_to("a:b")
        self.fails("has a colon", "run", "true")
        self.command = self.lone_copy
        self.fails(f'{LIBRARY}" is missing', "run", "true")

    def test_a_static_program_runs_with_a_notice(self):
        build = ["cc", "-static", "-x", "c", "-o", self.folder / "static", "-"]
        subprocess.run(build, input=b"int main(void) { return 7; }", check=True)
        self.fails("since it is linked statically", "run", self.folder / "static", status=7)

    def test_a_core_file_has_the_heap(self):
        pattern = Path("/proc/sys/kernel/core_pattern").read_text()
        hard_limit = resource.getrlimit(resource.RLIMIT_CORE)[1]
        if "|" in pattern or "/" in pattern or hard_limit != resource.RLIM_INFINITY:
            self.skipTest("this host leaves no whole core file in a program's folder")
        script = "import os; kept = b'in the heap ' * 100_000; os.abort()"
        words = ("prlimit", "--core=unlimited", sys.executable, "-c", script)
        self.finish(self.start("run", *words, cwd=self.folder), -signal.SIGABRT)
        (core,) = set(self.folder.iterdir()) - {Path(self.lone_copy)}
        self.assertTrue(b"in the heap " * 100_000 in core.read_bytes())

    def test_address_sanitizer_keeps_every_block(self):
        source = b"#include <stdlib.h>\nint main(void) { ((char*)malloc(1 << 20))[1 << 20] = 1; }"
        build = ["cc", "-w", "-fsanitize=address", "-x", "c", "-o", self.folder / "checked", "-"]
        subprocess.run(build, input=source, check=True)
        # Older sanitizers cannot start where the kernel randomizes addresses widely.
        words = ("env", "-u", "ASAN_OPTIONS", "setarch", "-R", self.folder / "checked")
        self.fails("heap-buffer-overflow", "run", *words)

    @unittest.skipUnless(os.geteuid() == 0, "needs root")
    def test_a_set_user_id_program_runs_with_a_notice(self):
        self.move_to("prefix")
        program = Path(shutil.copy(shutil.which("true"), self.folder))
        program.chmod(0o4755)
        ordinary = as_ordinary_user(0)
        self.fails("since it is set-user-ID", "run", program, status=0, preexec_fn=ordinary)


class Programs(RunTest):
    def assert_same_output(self, script):
        words = ("sh", "-e", "-c", script)
        expected = subprocess.check_output(words, cwd=self.folder)
        self.assertTrue(expected)
        self.assertEqual(self.output_of(*words), expected)

    def test_gcc(self):
        self.assert_same_output(
            "echo 'auto f(int x) { return std::map<int, int>{{x, 1}}; }' |"
            " c++ -O2 -include map -S -x c++ -o - -"
        )

    def test_xz_and_sort(self):
        self.assert_same_output("seq 300000 | xz -1 -T2 --block-size=500KiB | xz -d | sort | cksum")

    def test_sqlite(self):
        self.assert_same_output(
            "sqlite3 :memory: \"create table t as select printf('%.*c', value * 997, value) b"
            ' from generate_series(1, 200); select b from t order by b" | cksum'
        )

    def test_cpythons_own_tests(self):
        suites = ("test_fork1", "test_wait4", "test_mmap", "test_bytes")
        variables = os.environ | {"PINPOOL_MALLOC_MIN_SIZE": "4KiB"}
        output = self.output_of("/usr/bin/python3", "-B", "-m", "test", *suites, env=variables)
        self.assertIn(b"All 4 tests OK", output)

    @unittest.skipIf(resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2048, "needs a higher ulimit")
    def test_cpythons_tests_that_count_a_childs_descriptors(self):
        words = ("/usr/bin/python3", "-B", "-m", "test", "test_subprocess", "--match", "*_fds*")
        self.assertIn(b"1 test OK", self.output_of("prlimit", "--nofile=1024:", *words))


if __name__ == "__main__":
    unittest.main()
