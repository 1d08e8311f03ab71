"""The BTL, under mpi4py programs."""

import json
import os
import platform
import re
import signal
import unittest
from pathlib import Path

from command_support import refusing
from openmpi.support import SERIES, MpirunTest, scene_words

MESSAGES = ("sizes", "flood", "modes", "truncation", "datatypes", "collectives", "last_words")
WINDOWS = ("put_and_get", "datatypes", "batches", "dynamic", "counters", "operations")
COUNTED = {"PINPOOL_PEERS_PRINT_STATS": "on"}
PROCESS_VM_CALLS = {"x86_64": (310, 311), "aarch64": (270, 271)}[platform.machine()]
LEFT_TO_OTHERS = "pinpool: messages are left to other transports"


def counts(name, errors):
    """An import cache's counter, for each rank that had one."""
    return sorted(int(number) for number in re.findall(rf"\b{name}[=: ]+(\d+)", errors))


def pool_names():
    return set(re.findall(r"@pinpool.*open-mpi.*", Path("/proc/net/unix").read_text()))


def without_ptrace():
    for call in PROCESS_VM_CALLS:
        refusing(call)()


def on_one_processor():
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])


class Transport(MpirunTest):
    def test_messages(self):
        for ranks in (2, 4):
            self.assertEqual(self.play("messages", *MESSAGES, ranks=ranks), ([None] * ranks, ""))

    def wrong_operations(self, mca):
        """Open MPI 5 does atomic operations itself, and gets some wrong over any transport."""
        if SERIES == "4.1":
            return []
        return self.play("windows", "operations", mca=mca | {"btl": "self,vader"})[0][0]

    def test_windows(self):
        wrong = self.wrong_operations({})
        for ranks in (2, 4):
            self.assertEqual(self.play("windows", *WINDOWS, ranks=ranks), ([wrong] * ranks, ""))

    def test_windows_with_open_mpis_other_settings(self):
        for mca in ({"osc_rdma_acc_single_intrinsic": "1"}, {"osc_rdma_acc_use_amo": "0"}):
            wrong = self.play("windows", "counters", "operations", mca=mca)[0]
            self.assertEqual(wrong, [self.wrong_operations(mca)] * 2)

    def test_threads_send_and_receive_at_once(self):
        for ranks in (2, 4):
            self.assertEqual(self.play("messages", "threads", ranks=ranks)[0], [None] * ranks)

    def test_nothing_needs_the_right_to_trace(self):
        self.play("messages", "sizes", "collectives", preexec_fn=without_ptrace)
        _, errors = self.play("windows", *WINDOWS, variables=COUNTED, preexec_fn=without_ptrace)
        self.assertEqual(counts("cma_copies", errors), [0, 0])
        self.assertGreater(counts("bounce_copies", errors)[0], 0)

    def test_a_receive_needs_nothing_of_a_sender_that_computes(self):
        self.assertEqual(
            self.play("uneven", "sender_computes", "short_after_long"), ([None] * 2, "")
        )

    @unittest.skipIf(SERIES != "4.1", "Open MPI 5 serves windows by messages, over any transport")
    def test_a_window_needs_nothing_of_another_rank_that_computes(self):
        self.assertEqual(
            self.play("uneven", "target_computes", "origin_computes"), ([None] * 2, "")
        )

    def test_long_messages_leak_nothing_without_the_right_to_trace(self):
        self.assertLess(max(self.play("uneven", "long_stream", preexec_fn=without_ptrace)[0]), 2048)

    def test_unexpected_messages_take_at_most_twice_vaders_memory(self):
        ours = self.play("uneven", "unexpected")[0]
        vaders = self.play("uneven", "unexpected", mca={"btl": "self,vader"})[0]
        self.assertLessEqual(ours[1], 2 * vaders[1])

    def test_a_medium_send_does_not_wait_for_its_receive_also_after_a_backlog(self):
        scenes = ("both_send_first", "unexpected", "both_send_first")
        self.assertEqual(self.play("uneven", *scenes), ([None] * 2, ""))

    def test_messages_arrive_while_rings_come_and_go(self):
        self.assertEqual(self.play("uneven", "fits_and_starts", ranks=3), ([None] * 3, ""))

    def test_rings_go_back_to_the_pool_when_their_ranks_stop_talking(self):
        mca = {"btl_pinpool_options": f"name={self.folder.name}"}
        job = self.launch(*scene_words("uneven", "talk_then_poll"), ranks=4, mca=mca)

        def blocks_in_use():
            stat = self.start("stat", "--json", self.folder.name)
            return json.loads(self.finish(stat)[0])["live"]["blocks"]

        self.wait_until((self.folder / "has-talked").exists)
        self.wait_until(lambda: blocks_in_use() >= 4 + 12)
        (self.folder / "pause").touch()
        self.wait_until(lambda: blocks_in_use() == 4)  # the mailboxes
        (self.folder / "end").touch()
        self.finish(job)

    def test_ranks_advance_on_one_processor_that_open_mpi_takes_for_many(self):
        crowded = {"ranks": 4, "hosts": "localhost:4", "preexec_fn": on_one_processor}
        mca = {"mpi_yield_when_idle": "0"}
        self.assertEqual(self.play("messages", "sizes", mca=mca, **crowded)[0], [None] * 4)

    def test_it_is_chosen_over_vader_and_reads_pool_memory_in_place(self):
        mca = {"btl": "self,vader,tcp,pinpool"}
        _, errors = self.play("messages", "greetings", mca=mca, variables=COUNTED)
        self.assertEqual(counts("peers", errors), [1, 1])
        self.assertGreaterEqual(counts("bytes_mapped", errors)[0], 1 << 20)
        self.assertEqual(counts("bounce_copies", errors), [0, 0])

    def test_pool_memory_that_cannot_be_mapped_is_copied(self):
        variables = COUNTED | {"PINPOOL_PEERS_MAX_BYTES": "4K"}
        _, errors = self.play("messages", "greetings", variables=variables)
        self.assertEqual(counts("bytes_mapped", errors), [0, 0])

    def test_the_user_can_turn_it_off(self):
        _, errors = self.play("messages", "greetings", mca={"btl": "self,vader"}, variables=COUNTED)
        self.assertRegex(errors, r'\Apinpool: .*btl is "self,vader".* not carry messages.*\n\Z')

    def test_a_rank_without_it_is_reached_by_another_transport(self):
        program = scene_words("messages", "flood", "greetings")
        third = '[ "$OMPI_COMM_WORLD_RANK" != 2 ] || export OMPI_MCA_btl=self,tcp; exec "$@"'
        options = {"ranks": 3, "mca": {"btl": "self,tcp,pinpool"}, "variables": COUNTED}
        job = self.launch("sh", "-c", third, "sh", *program, **options)
        self.assertEqual(counts("peers", self.finish(job)[1]), [1, 1])

    @unittest.skipIf(SERIES != "4.1", "Open MPI 5's own mpirun crashes on hosts with only loopback")
    def test_ranks_on_other_hosts_are_left_to_other_transports(self):
        """A stand-in for ssh starts both hosts' daemons here."""
        agent = self.folder / "agent"
        agent.write_text('#!/bin/sh\nexport TMPDIR="$TMPDIR/$1"; shift; mkdir "$TMPDIR"; eval "$*"')
        agent.chmod(0o755)
        mca = {"plm": "rsh", "plm_rsh_agent": agent, "plm_rsh_no_tree_spawn": "1"}
        mca["btl"] = "self,tcp,pinpool"
        apart = {"ranks": 4, "hosts": "127.0.0.2:2,127.0.0.3:2", "variables": COUNTED}
        _, errors = self.play("messages", "collectives", "greetings", mca=mca, **apart)
        self.assertEqual(counts("peers", errors), [1] * 4)

    def test_a_bad_option_is_told_and_another_transport_serves(self):
        mca = {"btl": "self,vader,pinpool", "btl_pinpool_options": "colour=red"}
        heard, errors = self.play("messages", "greetings", mca=mca)
        self.assertEqual(heard, [[1], [0]])
        self.assertEqual(len(re.findall(f"{LEFT_TO_OTHERS}.*colour", errors)), 2, errors)

    @unittest.skipIf(SERIES == "4.1", "only Open MPI 5 has fault tolerance")
    def test_a_job_that_outlives_its_ranks_is_left_to_other_transports(self):
        mca = {"btl": "self,vader,pinpool", "mpi_ft_enable": "1"}
        _, errors = self.play("messages", "greetings", mca=mca)
        self.assertEqual(errors.count(f"{LEFT_TO_OTHERS}: with mpi_ft_enable"), 2, errors)

    def test_a_full_pool_only_slows_the_job(self):
        mca = {"btl_pinpool_options": "max_size=2M"}
        scenes = ("flood", "datatypes", "collectives", "threads")
        self.assertEqual(self.play("messages", *scenes, ranks=6, mca=mca), ([None] * 6, ""))

    def test_a_pool_that_is_too_small_is_told_and_another_transport_serves(self):
        mca = {"btl": "self,vader,pinpool", "btl_pinpool_options": "size=256K,max_size=256K"}
        _, errors = self.play("messages", "collectives", ranks=4, mca=mca)
        self.assertEqual(errors.count(f"{LEFT_TO_OTHERS}: 4 ranks need a max_size of 2 MiB"), 4)

    def test_a_kill_leaves_nothing_behind(self):
        before = pool_names()
        for victims in (slice(1), slice(None)):
            job = self.launch(*scene_words("messages", "endless"), ranks=4)
            ranks = [int(word) for word in job.stdout.readline().split()]
            self.assertTrue(pool_names() - before)
            maps = "".join(Path(f"/proc/{rank}/maps").read_text() for rank in ranks)
            shared = set(re.findall(r" rw-s .*? (/.*)", maps))
            self.assertTrue([name for name in shared if name.startswith("/memfd:pinpool")])
            # The files in the folder are mpirun's own.
            files = {name for name in shared if not name.startswith(("/memfd:", str(self.folder)))}
            self.assertEqual(files, set())
            if victims.stop is None:
                job.send_signal(signal.SIGSTOP)  # mpirun gets no chance to clean up.
            for rank in ranks[victims]:
                os.kill(rank, signal.SIGKILL)
            self.wait_until(lambda: pool_names() <= before)
