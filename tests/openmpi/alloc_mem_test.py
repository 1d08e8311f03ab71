"""`pinpool mpirun`, and MPI_Alloc_mem under it."""

import signal

from openmpi.support import MpirunTest

FALLBACK = "pinpool: MPI_Alloc_mem falls back to malloc"


class Mpirun(MpirunTest):
    def run_ranks(self, scene, **options):
        return self.play("alloc_mem", scene, **options)

    def test_messages_and_windows_work_on_memory_from_a_pool(self):
        for ranks in (2, 4):
            origins, errors = self.run_ranks("exchange", ranks=ranks)
            self.assertEqual(origins, [["pool"] * 4] * ranks)
            self.assertNotIn(FALLBACK, errors)

    def test_threads_allocate_at_once(self):
        self.assertEqual(self.run_ranks("threads")[0], [["pool"] * 4] * 2)

    def test_hints_choose_it_or_pass_it_over(self):
        self.assertEqual(self.run_ranks("hints")[0][0], ["pool", "pool", "other"])
        modest = self.run_ranks("hints", mca={"mpool_pinpool_priority": "1"})[0]
        self.assertEqual(modest[0], ["other", "pool", "other"])

    def test_the_users_flags_win_and_their_path_stays(self):
        self.assertEqual(self.run_ranks("hints", mca={"mpool": "^pinpool"})[0][0], ["other"] * 3)
        origins, _ = self.run_ranks(
            "hints", variables={"OMPI_MCA_mca_base_component_path": "SYSTEM_DEFAULT"}
        )
        self.assertEqual(origins[0][0], "pool")

    def test_a_full_pool_or_a_bad_option_is_told_once_for_each_rank(self):
        for options, cause, expected in (
            ("max_size=4M", "max_size is 4 MiB", ["pool", "pool", "pool", "other"]),
            ("colour=red", "colour", ["other"] * 4),
        ):
            origins, errors = self.run_ranks("exchange", mca={"mpool_pinpool_options": options})
            self.assertEqual(origins, [expected] * 2)
            self.assertEqual(errors.count(FALLBACK), 2, errors)
            self.assertIn(cause, errors)

    def test_arguments_signals_and_the_exit_status_are_mpiruns(self):
        mock = self.folder / "mpirun"
        mock.write_text(
            '#!/bin/sh\nprintf "%s\\n" "$@"; /bin/grep SigIgn /proc/self/status; exit 7\n'
        )
        mock.chmod(0o755)
        words = ["-n", "--help", "--", "a b", "", "ls", "--json"]
        started = self.start("mpirun", *words, env={"PATH": self.folder})
        *passed, ignored = self.finish(started, 7)[0].decode().splitlines()
        self.assertEqual(passed, words)
        self.assertFalse(int(ignored.split()[1], 16) & 1 << (signal.SIGPIPE - 1))

    def test_what_is_missing_is_named(self):
        self.fails("cannot run mpirun", "mpirun", "true", env={"PATH": self.folder})
        self.fails("ARGS is required", "mpirun", status=2)
        self.command = self.lone_copy
        self.fails("plug-ins are not in", "mpirun", "true")
