"""Tests of `pinpool ls`, `stat` and `check`, which look at pools without joining them."""

import contextlib
import errno
import hashlib
import json
import os
import platform
import pty
import signal
import socket
import subprocess
import time
import unittest
from pathlib import Path

from command_support import MIB, NOTHING, PATIENCE, PoolTest, mebibytes, refusing

MOVE_PAGES = {"x86_64": 279, "aarch64": 239}.get(platform.machine())
UNSHARE = ("unshare", "--user", "--map-current-user", "--keep-caps")
OWN_NETWORK = (*UNSHARE, "--net")
OWN_PIDS = (*UNSHARE, "--pid", "--kill-child", "--mount-proc")
IMPATIENT = "--stall-timeout=100ms"


def needs(namespace):
    works = subprocess.run([*namespace, "true"], capture_output=True).returncode == 0
    return unittest.skipUnless(works, "namespaces are refused here")


def bookkeeping_of(process):
    with contextlib.suppress(FileNotFoundError, PermissionError):
        for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
            if "pinpool-bookkeeping" in os.readlink(descriptor):
                return descriptor
    return None


class LookingTest(PoolTest):
    def listed(self, name=None, **options):
        pools = self.json("ls", **options)["pools"]
        return [pool for pool in pools if pool["name"] == (name or self.name)]

    def listed_for(self, process):
        return [pool for pool in self.json("ls")["pools"] if process.pid in pool["pids"]]


class Ls(LookingTest):
    def test_a_pool_is_listed_once_and_only_while_it_lives(self):
        holder = self.hold()
        alive = self.worker("own 1048576")
        self.worker("own 2097152").kill()
        (pool,) = self.listed()
        self.assert_has(pool, size=16 * MIB, in_use=3 * MIB, alive=2, dead=1)
        self.assertLessEqual({holder.pid, alive.process.pid}, set(pool["pids"]))
        self.assertRegex(self.text("ls"), rf'\n16 MiB +3 MiB +2 +1 +[\d,]+ +"{self.name}"\n')
        alive.kill()
        holder.kill()
        holder.wait()
        self.assertEqual(self.listed(), [])

    def test_an_unnamed_pool(self):
        worker = self.worker(unnamed=True)
        (pool,) = self.listed_for(worker.process)
        self.assert_has(pool, name=None, name_hex=None, size=4 * MIB, alive=1)
        self.assertRegex(self.text("ls"), rf"{worker.process.pid}[\d,]* +\(unnamed\)\n")

    def test_memory_without_a_member_is_no_live_pool(self):
        worker = self.worker("keep-descriptor", "leave", unnamed=True)
        self.assertIsNotNone(bookkeeping_of(worker.process))
        self.assertEqual(self.listed_for(worker.process), [])

    def test_a_file_that_only_has_the_label_is_no_pool(self):
        impostor = os.memfd_create("pinpool-bookkeeping")
        self.addCleanup(os.close, impostor)
        os.write(impostor, b"pinpool\0" * 1000)
        self.assertEqual(self.listed_for(self.spawn("sleep", "60", pass_fds=[impostor])), [])

    def test_a_pool_at_a_path_whose_members_are_stopped(self):
        path = str(self.folder / "socket")
        self.stop(self.hold(name=path))
        (pool,) = self.listed(path)
        self.assert_has(pool, size=16 * MIB, alive=1)

    @needs(OWN_NETWORK)
    def test_a_namesake_in_another_network_namespace(self):
        self.hold()
        self.hold("--option=size=1M", under=OWN_NETWORK)
        self.assertEqual(sorted(pool["size"] for pool in self.listed()), [MIB, 16 * MIB])

    @needs(OWN_PIDS)
    def test_a_pool_in_another_pid_namespace_shows_by_its_name(self):
        self.name += " two\nlines "
        self.hold()
        (pool,) = self.listed(under=OWN_PIDS)
        self.assert_has(pool, size=None, alive=None, pids=[])
        self.assertRegex(self.text("ls", under=OWN_PIDS), rf'\? +"{self.name[:32]} two\\nlines "\n')

    def test_only_this_users_listening_names_count_and_none_is_called(self):
        def bound(user, suffix):
            made = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            made.bind(f"\0pinpool/{user}/{self.name}{suffix}")
            return made

        ours = bound(os.geteuid(), "-two/lines")
        ours.listen()
        ours.setblocking(False)
        bound(os.geteuid(), "-not-listening")
        bound(os.geteuid() + 1, "-foreign").listen()
        names = [pool["name"] or "" for pool in self.json("ls")["pools"]]
        self.assertEqual([name for name in names if self.name in name], [f"{self.name}-two\nlines"])
        self.assertRaises(BlockingIOError, ours.accept)


class Stat(LookingTest):
    def test_what_the_living_and_the_dead_own_and_hold(self):
        self.hold()
        alive = self.worker("own 1048576", "give 3145728", "publish root text")
        dead = self.worker("own 1048576", "own 2097152", "share 4194304", "hold-again", "ticket")
        dead.kill()
        self.assert_has(
            self.member(alive.id), state="alive", owned=mebibytes(1, 1), held=NOTHING, tickets=0
        )
        self.assert_has(
            self.member(dead.id),
            state="died",
            pid=dead.process.pid,
            owned=mebibytes(2, 3),
            held=mebibytes(1, 4),
            holds=2,
            tickets=1,
        )
        stat = self.stat()
        self.assert_has(stat, name=self.name, pool_owned=mebibytes(1, 3), roots=1)
        self.assertEqual((stat["live"]["blocks"], stat["shared"]["blocks"]), (6, 2))
        self.assertRegex(
            self.text("stat", self.name),
            rf"\n{dead.id} +{dead.process.pid} +3 MiB in 2 blocks +4 MiB in 1 block +2 +1 +died\n",
        )

    def test_use_and_fragmentation(self):
        self.hold()
        self.assertEqual(self.stat()["free"]["fragmentation"], 0)
        worker = self.worker(*["own 4194304"] * 4)
        self.assert_has(self.stat()["free"], bytes=0, runs=0, fragmentation=0)
        worker.do("free 0", "free 2")
        stat = self.stat()
        self.assert_has(stat, size=16 * MIB, in_use=8 * MIB, high_water=16 * MIB)
        self.assert_has(stat["free"], bytes=8 * MIB, runs=2, longest_run=4 * MIB, fragmentation=0.5)
        self.assertIn(
            "8 MiB in 2 runs, the longest 4 MiB; fragmentation 50%", self.text("stat", self.name)
        )

    def test_where_the_room_is_and_how_to_get_it_back(self):
        self.hold()
        self.worker("own 1048576")
        self.worker("own 8388608").kill()
        stat = self.stat()
        self.assertEqual(sum(stat["room"].values()), stat["size"])
        self.assert_has(stat["room"], live_members=MIB, departed_members=8 * MIB)
        self.assertIn("reclaim", stat["remedy"])
        self.assertIn("To make room: " + stat["remedy"], self.text("stat", self.name))

    def test_channels(self):
        self.hold()
        self.worker(f"send {b'frames'.hex()} 4 7")
        stat = self.stat()
        (channel,) = stat["channels"]
        self.assert_has(channel, name="frames", queued=4, capacity=4, dropped=3)
        self.assertEqual(stat["queued"], {"blocks": 4, "bytes": 256})
        self.assertRegex(self.text("stat", self.name), r'\n4 +4 +3 +"frames"\n')

    def test_placement(self):
        self.hold()
        placement = self.stat()["placement"]
        self.assertEqual(sum(placement["bytes_on_node"]), 16 * MIB)
        self.assertRegex(self.text("stat", self.name), r"placement .* on node \d")

    @unittest.skipUnless(MOVE_PAGES, "the number of move_pages is unknown here")
    def test_placement_needs_no_move_pages(self):
        self.hold()
        placement = self.stat(preexec_fn=refusing(MOVE_PAGES))["placement"]
        self.assertEqual(sum(placement["bytes_on_node"]), 16 * MIB)

    @unittest.skipUnless(MOVE_PAGES, "the number of move_pages is unknown here")
    def test_a_failed_placement_is_shown_with_the_rest(self):
        self.hold()
        failing = refusing(MOVE_PAGES, errno.EIO)
        stat = self.stat(preexec_fn=failing)
        self.assertEqual((stat["size"], stat["placement"]["bytes_on_node"]), (16 * MIB, None))
        self.assertIn("output error", stat["placement"]["error"])
        shown = self.text("stat", self.name, preexec_fn=failing)
        self.assertRegex(shown, "nodes unknown: .*output error")

    def test_a_pool_whose_members_are_all_stopped(self):
        for name in (self.name, f"{self.folder}/socket"):
            with self.subTest(name=name):
                self.stop(self.hold(name=name))
                stat = self.json("stat", name, IMPATIENT)
                self.assert_has(stat, name=name, size=16 * MIB)
                self.assertIn("no member", stat["placement"]["error"])
                self.assertTrue(self.json("check", name, IMPATIENT)["sound"])

    @needs(OWN_NETWORK)
    def test_a_namesake_elsewhere_is_not_taken_for_a_stopped_pool(self):
        self.hold("--option=size=1M", under=OWN_NETWORK)
        self.stop(self.hold())
        self.assertEqual(self.stat(IMPATIENT)["size"], 16 * MIB)

    @needs(OWN_PIDS)
    def test_stopped_members_that_are_out_of_sight(self):
        self.stop(self.hold())
        self.fails("may all be stopped", "stat", self.name, IMPATIENT, under=OWN_PIDS)


class Watch(LookingTest):
    def watch(self, interval="10ms"):
        watcher = self.start("stat", self.name, "--watch", "--json", "--interval", interval)
        self.assertEqual(json.loads(watcher.stdout.readline())["name"], self.name)
        return watcher

    def test_it_follows_the_pool_to_its_end(self):
        holder = self.hold()
        watcher = self.watch()
        worker = self.worker("own 1048576")
        self.wait_until(lambda: json.loads(watcher.stdout.readline())["in_use"] == MIB)
        worker.kill()
        holder.kill()
        self.assertIn(f'pool "{self.name}" has ended', self.finish(watcher)[1])

    def test_between_looks_it_has_nothing_of_the_pool(self):
        self.hold()
        watcher = self.watch("1h")
        self.assertIsNone(bookkeeping_of(watcher))
        self.assertNotIn("memfd:pinpool", Path(f"/proc/{watcher.pid}/maps").read_text())

    def test_a_new_pool_of_the_same_name_is_not_the_watched_one(self):
        holder = self.hold()
        watcher = self.watch("1s")
        self.stop(watcher)
        holder.kill()
        holder.wait()
        self.hold()
        watcher.send_signal(signal.SIGCONT)
        self.assertIn("has ended", self.finish(watcher)[1])

    def test_signals_end_it_cleanly(self):
        self.hold()
        for number in (signal.SIGINT, signal.SIGTERM):
            watcher = self.watch("1h")
            watcher.send_signal(number)
            self.assertEqual(self.finish(watcher), (b"", ""))

    def test_a_closed_pipe_ends_it_cleanly(self):
        self.hold()
        for interval in ("1us", "1h"):
            watcher = self.watch(interval)
            watcher.stdout.close()
            self.assertEqual((watcher.wait(PATIENCE), watcher.stderr.read()), (0, b""))

    def test_only_a_terminal_is_cleared(self):
        self.hold()
        terminal, its_other_end = pty.openpty()
        self.addCleanup(os.close, terminal)
        self.start("stat", self.name, "--watch", stdout=its_other_end)
        os.close(its_other_end)
        self.assertEqual(os.read(terminal, 3), b"\x1b[H")
        self.assertRegex(self.start("stat", self.name, "--watch").stdout.readline(), b"^pool ")


class Check(LookingTest):
    def test_a_sound_pool_with_a_dead_member(self):
        self.hold()
        self.worker("own 100", "share 5000", "publish root text", "send 61 4 2").kill()
        self.assertEqual(self.text("check", self.name), f'pool "{self.name}" is sound\n')
        self.assert_has(self.json("check", self.name), conclusive=True, sound=True, reason=None)

    def test_corruption_is_found(self):
        self.hold()
        self.worker("own 1048576", "corrupt")
        for flags in ([], ["--lock"]):
            verdict = self.json("check", self.name, *flags, status=1)
            self.assert_has(verdict, conclusive=True, sound=False)
            self.assertIn("256 pages are in use, not 257", verdict["reason"])
            self.assertIn("is corrupt", self.text("check", self.name, *flags, status=1))

    def test_a_change_that_does_not_end_is_inconclusive(self):
        self.hold()
        self.worker_stopped_in_a_change()
        self.assertRegex(self.text("check", self.name), "inconclusive: .*stopped.*--lock")
        self.fails("stopped", "check", self.name, "--lock", IMPATIENT)

    def test_a_dead_members_change_is_inconclusive_until_a_lock_mends_it(self):
        self.hold()
        worker = self.worker_stopped_in_a_change()
        worker.kill()
        verdict = self.json("check", self.name)
        self.assert_has(verdict, conclusive=False, sound=None)
        self.assertRegex(verdict["reason"], f"member {worker.id} died.*--lock")
        self.assertTrue(self.json("check", self.name, "--lock")["sound"])
        self.assertTrue(self.json("check", self.name)["sound"])


class Undisturbed(LookingTest):
    def look_in_every_way(self):
        self.assertEqual(len(self.listed()), 1)
        self.stat()
        self.json("check", self.name)

    def test_not_a_byte_of_the_bookkeeping_changes(self):
        def state():
            with bookkeeping_of(holder).open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest(), os.fstat(
                    file.fileno()
                ).st_blocks

        def is_at_rest():
            earlier = state()
            time.sleep(0.25)
            return state() == earlier

        holder = self.hold()
        self.worker("own 100", "share 5000", "publish root text", "send 61 4 2").kill()
        self.wait_until(is_at_rest)  # The holder publishes the death.
        before = state()
        self.look_in_every_way()
        self.assertEqual(state(), before)
        self.json("check", self.name, "--lock")
        self.assertNotEqual(state(), before)

    def test_members_see_no_join(self):
        self.hold()
        worker = self.worker()
        self.look_in_every_way()
        self.assertEqual(worker.do("count-joins"), "0")
        self.json("check", self.name, "--lock")
        self.assertEqual(worker.do("count-joins"), "1")

    def stopped_while_looking(self, *arguments):
        def catch():
            if not lookers or lookers[-1].poll() is not None:
                lookers.append(self.start(*arguments, stdout=subprocess.DEVNULL))
            looker = lookers[-1]
            if not self.stop(looker):
                return False
            if "pinpool-bookkeeping" in Path(f"/proc/{looker.pid}/maps").read_text():
                return True
            looker.send_signal(signal.SIGCONT)
            return False

        lookers = []
        self.wait_until(catch)

    def test_stopped_lookers_hold_nobody_up(self):
        holder = self.hold()
        # The unfinished change keeps the check at work for long enough to be caught.
        worker = self.worker_stopped_in_a_change()
        self.stopped_while_looking("check", self.name)
        self.stopped_while_looking("stat", self.name, "--watch", "--interval=1us")
        worker.process.send_signal(signal.SIGCONT)
        worker.answer()
        self.worker("own 2097152", "share 100", "publish root text", "send 61 4 2").kill()
        self.assertEqual(self.json("reclaim", self.name)["holds_dropped"], 1)
        self.assertTrue(self.json("check", self.name, "--lock")["sound"])
        worker.kill()
        holder.terminate()
        self.finish(holder)
        self.assertEqual(self.listed(), [])
        self.hold()
        self.assertEqual(self.stat()["roots"], 0)


class Names(LookingTest):
    HOSTILE = (
        b'"quoted" \\ {} %s',
        b"two\nlines\r\t",
        b"\x1b[2J\x1b]0;title\x07\x7f",
        "\x9b2J \u202egnp.exe \u2066\u2028".encode(),
        b"\xff\x9b\xc3(\xed\xa0\x80\xe2\x82",
        b"--json",
    )

    def plain(self, subcommand, *arguments, status=0):
        output, errors = self.finish(self.start(subcommand, *arguments), status)
        self.assertRegex(output + errors.encode(), rb"\A[ -~\n]+\Z")
        return output

    def test_hostile_names_stay_plain_text_in_every_output(self):
        for hostile in self.HOSTILE:
            name = hostile + self.name.encode() + hostile
            with self.subTest(name=name[:40]):
                self.check_outputs(name[:80], hostile)

    def check_outputs(self, name, channel):
        for subcommand in ("stat", "check", "reclaim"):
            self.plain(subcommand, "--", name, status=1)
        self.plain("ls", "--", name, status=2)
        self.assertRegex(self.hold(name=name).greeting, rb"\A[ -~]+\n\Z")
        self.worker(f"send {channel.hex()} 4 1", name=name)

        for subcommand in ("check", "reclaim", "stat"):
            self.assertNotIn(b"\nlines", self.plain(subcommand, "--", name))
            (line,) = self.plain(subcommand, "--json", "--", name).splitlines()
            report = json.loads(line)
            self.assert_has(report, name=name.decode(errors="replace"), name_hex=name.hex())
        self.assertEqual(report["channels"][0]["name_hex"], channel.hex())

        pools = json.loads(self.plain("ls", "--json"))["pools"]
        (pool,) = (pool for pool in pools if pool["name_hex"] == name.hex())
        rows = [row for row in self.text("ls").split("\n") if self.name in row]
        (row,) = (row for row in rows if str(pool["pids"][0]) in row.replace(",", " ").split())
        self.assertRegex(row, r'\A16 MiB [ -~]+"\Z')

    @needs(OWN_NETWORK)
    def test_a_name_may_be_that_of_a_subcommand(self):
        self.fails('no pool named "ls"', "stat", "ls", under=OWN_NETWORK)


class BadInput(LookingTest):
    def test_an_absent_pool_leaves_standard_output_empty(self):
        for words in (["stat"], ["stat", "--watch"], ["check"], ["check", "--lock"], ["reclaim"]):
            output, errors = self.finish(self.start(*words, self.name, "--json"), 1)
            self.assertEqual(output, b"")
            self.assertIn(f'no pool named "{self.name}"', errors)

    def test_a_timeout_waits_for_the_name(self):
        early = self.start("stat", self.name, "--option", "timeout=1min")
        self.hold()
        self.assertIn(self.name.encode(), self.finish(early)[0])

    def test_arguments(self):
        self.fails("NAME is required", "stat", status=2)
        self.fails("requires --watch", "stat", self.name, "--interval=1s", status=2)
        self.fails(
            '"soon" for --interval', "stat", self.name, "--watch", "--interval=soon", status=2
        )
        self.fails("more than 0", "stat", self.name, "--watch", "--interval=0", status=2)
        self.fails('unknown option "size"', "check", self.name, "--option=size=1M", status=2)
        self.fails("1 to 80 bytes", "check", "n" * 81)

    def test_output_that_cannot_be_written(self):
        self.hold()
        with open("/dev/full", "wb") as full:
            self.fails("No space left", "stat", self.name, stdout=full)
            self.fails("No space left", "stat", self.name, "--watch", stdout=full)


if __name__ == "__main__":
    unittest.main()
