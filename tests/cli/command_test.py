"""Tests of `pinpool demo`, `send` and `recv`, as a user runs them."""

import contextlib
import itertools
import os
import pty
import random
import re
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path
from subprocess import PIPE

from command_support import (
    IO_URING_SETUP,
    MIB,
    PATIENCE,
    CommandTest,
    as_ordinary_user,
    io_uring_works,
    refusing,
)


class TransferTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.out = self.folder / "out" / "file"
        self.out.parent.mkdir()

    def file_of(self, size):
        path = self.folder / f"in {size}"
        path.write_bytes(random.Random(size).randbytes(size))
        path.chmod(0o644)
        return path

    def wait_for_pool(self):
        self.wait_until(lambda: self.name.encode() in Path("/proc/net/unix").read_bytes())

    def start_stalled_transfer(self):
        """Both sides have met, some bytes have passed, and the sender waits for more."""
        receiver = self.start("recv", self.name, "-o", self.out)
        sender = self.start("send", self.name, "-", stdin=PIPE)
        sender.stdin.write(bytes(5 * MIB))
        sender.stdin.flush()
        return sender, receiver

    def demo(self, *arguments, **options):
        report = self.finish(self.start("demo", *arguments, **options))[0].decode()
        checksums = re.findall(r"checksum (\w{16}) \(process (\d+)\)", report)
        (sent, sender), (received, receiver) = checksums
        self.assertEqual(sent, received)
        self.assertNotEqual(sender, receiver)
        self.assertRegex(report, r"rate +[\d.]+ \w+/s")
        return report


class Demo(TransferTest):
    def test_without_a_file(self):
        self.assertIn("128 MiB", self.demo())

    def test_the_checksum_is_the_files(self):
        path = self.file_of(3 * MIB + 1)
        expected = subprocess.check_output(["xxhsum", "-H3"], input=path.read_bytes()).decode()
        self.assertIn(re.search("[0-9a-f]{16}", expected)[0], self.demo(path))

    @unittest.skipUnless(io_uring_works(), "io_uring is refused here")
    def test_an_ordinary_user_gets_fixed_buffers_again_and_again(self):
        path = self.file_of(20 * MIB)
        for _ in range(6):
            report = self.demo(path, preexec_fn=as_ordinary_user(8 * MIB))
            self.assertRegex(report, "path +io_uring fixed buffers")

    @unittest.skipUnless(io_uring_works(), "io_uring is refused here")
    def test_too_little_memlock_means_plain_reads(self):
        report = self.demo(self.file_of(5 * MIB), preexec_fn=as_ordinary_user(MIB))
        self.assertRegex(report, r"plain reads \(cannot pin 2 MiB.*: RLIMIT_MEMLOCK is 1 MiB")

    def test_no_io_uring_means_plain_reads(self):
        report = self.demo(self.file_of(5 * MIB), preexec_fn=refusing(IO_URING_SETUP))
        self.assertIn("plain reads (io_uring is refused", report)

    def test_a_flag_beats_a_variable(self):
        path = self.file_of(MIB)
        environment = {**os.environ, "PINPOOL_SIZE": "3mb", "PINPOOL_PIECE_SIZE": "64k"}
        self.assertRegex(self.demo(path, env=environment), "pool .*, 3 MiB")
        self.assertRegex(self.demo(path, "--size", "0.5 MiB", env=environment), "pool .*, 512 KiB")


class Transfer(TransferTest):
    def test_any_size_in_either_order(self):
        for size in (0, 1, 128 * 1024, 2 * MIB + 1, 40 * MIB):
            path = self.file_of(size)
            sides = [("send", self.name, path), ("recv", self.name, "-o", self.out)]
            for first, second in (sides, sides[::-1]):
                with self.subTest(size=size, first=first[0]):
                    early = self.start(*first)
                    self.wait_for_pool()
                    self.finish(self.start(*second))
                    self.finish(early)
                    self.assertEqual(self.out.read_bytes(), path.read_bytes())
                    self.assertEqual(list(self.out.parent.iterdir()), [self.out])
                    self.out.unlink()

    def test_standard_streams_through_the_smallest_pool(self):
        path = self.file_of(3 * MIB)
        cat = self.enterContext(subprocess.Popen(["cat", path], stdout=PIPE))
        sender = self.start("send", self.name, "-", "--size=64k", "-q", stdin=cat.stdout)
        receiver = self.start("recv", self.name, "-o", "-", "--size=64k", "-q")
        self.assertEqual(self.finish(receiver), (path.read_bytes(), ""))
        self.assertEqual(self.finish(sender), (b"", ""))

    def test_names_and_flags_as_an_env_file_leaves_them(self):
        receiver = self.start("recv", f'"{self.name}"\r', "-o", "-", "--size='1e5'\r")
        self.finish(self.start("send", self.name, "-", "--timeout=6e1\r", stdin=PIPE), data=b"met")
        self.assertEqual(self.finish(receiver)[0], b"met")

    def test_a_file_that_tells_no_size(self):
        sender = self.start("send", self.name, "/proc/version")
        output, _ = self.finish(self.start("recv", self.name, "-o", "-"))
        self.finish(sender)
        self.assertEqual(output, Path("/proc/version").read_bytes())

    def test_one_name_serves_many_transfers_in_a_row(self):
        script = "for n in $(seq 30); do {} || exit 1; done"
        send = script.format('echo $n | "$0" send "$1" - -q')
        receive = script.format('"$0" recv "$1" -o - -q')
        sender, receiver = (
            self.enterContext(
                subprocess.Popen(["sh", "-c", loop, self.command, self.name], stdout=PIPE)
            )
            for loop in (send, receive)
        )
        self.assertEqual(list(map(int, self.finish(receiver)[0].split())), list(range(1, 31)))
        self.finish(sender)

    def test_an_older_file_keeps_its_mode_and_its_links(self):
        self.out.write_text("old")
        self.out.chmod(0o600)
        link = self.folder / "link"
        link.symlink_to(self.out)
        receiver = self.start("recv", self.name, "-o", link)
        self.finish(self.start("send", self.name, "-", stdin=PIPE), data=b"new")
        self.finish(receiver)
        self.assertTrue(link.is_symlink())
        self.assertEqual((self.out.read_text(), self.out.stat().st_mode & 0o777), ("new", 0o600))

    def test_progress_shows_on_a_terminal_only(self):
        terminal, its_other_end = pty.openpty()
        self.addCleanup(os.close, terminal)
        receiver = self.start("recv", self.name, "-o", self.out, stderr=its_other_end)
        os.close(its_other_end)
        self.wait_for_pool()
        _, errors = self.finish(self.start("send", self.name, self.file_of(4 * MIB)))
        self.finish(receiver)
        shown = b""
        with contextlib.suppress(OSError):
            while part := os.read(terminal, 4096):
                shown += part
        self.assertRegex(shown, rb"waiting for the sender.*of 4 MiB \(\d+%\).*\[Kreceived 4 MiB")
        self.assertRegex(errors, r"\Asent 4 MiB at [^\r]*\n\Z")


class Descriptors(TransferTest):
    def receive_by(self, path, data, **options):
        receiver = self.start("recv", self.name, "-o", path, **options)
        self.finish(self.start("send", self.name, "-", stdin=PIPE), data=data)
        return self.finish(receiver)[0]

    def test_an_open_file_is_written_and_not_replaced(self):
        link = self.folder / "link"
        link.symlink_to("/dev/stdout")
        with self.out.open("ab", buffering=0) as file:
            number = file.fileno()
            paths = ["/dev/stdout", link, f"/dev/fd/{number}", f"/proc/{os.getpid()}/fd/{number}"]
            for path, data in itertools.product(paths, (b"body ", b"")):
                with self.subTest(path=path, data=data):
                    self.receive_by(path, data, stdout=file, pass_fds=[number])
                    file.write(b"tail")
                    self.assertEqual(self.out.read_bytes(), data + b"tail")

    def test_a_file_without_a_name(self):
        with tempfile.TemporaryFile() as file:
            self.receive_by("/dev/stdout", b"body", stdout=file)
            self.assertEqual(file.read(), b"body")

    def test_a_pipe(self):
        self.assertEqual(self.receive_by("/dev/stdout", b"body"), b"body")

    def test_nothing_is_lost_if_nobody_comes(self):
        self.out.write_text("old")
        with self.out.open("ab") as file:
            words = ("recv", self.name, "-o", "/dev/stdout", "--timeout=0")
            self.fails("no sender came", *words, stdout=file)
        self.assertEqual(self.out.read_text(), "old")


class Waiting(TransferTest):
    def test_each_side_says_what_it_waits_for(self):
        sender = self.start("send", f"{self.name}-1", "-")
        receiver = self.start("recv", self.name, "-o", self.out)
        by_path = self.start("recv", self.folder / "pool", "-o", "-")
        plain = f"a plain name is one user's (here {os.geteuid()})"
        for side, awaited in (
            (sender, f'`pinpool recv` on "{self.name}-1"; {plain}'),
            (receiver, f'`pinpool send` on "{self.name}"; {plain}'),
            (by_path, f'`pinpool send` on "{self.folder}/pool"; between two users'),
        ):
            self.assertIn(f"waiting for {awaited}", side.stderr.readline().decode())
        self.finish(self.start("send", self.name, "-", stdin=PIPE), data=b"late")
        self.finish(receiver)
        self.assertEqual(self.out.read_text(), "late")

    def test_a_quiet_side_tells_only_when_it_gives_up(self):
        _, errors = self.finish(self.start("send", self.name, "-", "-q", "--timeout=1.2"), 1)
        self.assertRegex(errors, r"\Apinpool: no receiver came .* is one user's .*\n\Z")

    @unittest.skipUnless(os.geteuid() == 0, "only root can start another user's process")
    def test_two_users_meet_as_the_message_says(self):
        self.folder.chmod(0o1777)
        path = self.folder / "pool"
        receiver = self.start("recv", path, "-o", self.out, "--allow-users=54323")
        self.wait_until(path.exists)
        words = ("send", path, self.file_of(10), "--allow-users=root")
        self.finish(self.start(*words, preexec_fn=as_ordinary_user(8 * MIB)))
        self.finish(receiver)
        self.assertEqual(self.out.read_bytes(), self.file_of(10).read_bytes())


class Deaths(TransferTest):
    def test_a_dead_sender_leaves_the_older_file_and_no_other(self):
        self.out.write_text("old")
        sender, receiver = self.start_stalled_transfer()
        sender.kill()
        self.assertIn("the sender died", self.finish(receiver, 1)[1])
        self.assertEqual(list(self.out.parent.iterdir()), [self.out])
        self.assertEqual(self.out.read_text(), "old")

    def test_a_sender_that_waits_for_input_notices_a_dead_receiver(self):
        sender, receiver = self.start_stalled_transfer()
        receiver.kill()
        self.assertEqual(sender.wait(PATIENCE), 1)
        self.assertIn(b"the receiver died", sender.stderr.read())
        self.assertEqual(list(self.out.parent.iterdir()), [])

    def test_a_sender_that_waits_for_room_notices_an_interrupted_receiver(self):
        sender = self.start("send", self.name, "/dev/zero")
        receiver = self.start("recv", self.name, "-o", "-")
        receiver.stdout.read(MIB)
        receiver.send_signal(signal.SIGTERM)
        self.assertIn("the receiver died", self.finish(sender, 1)[1])

    def test_a_full_disk_fails_both_sides(self):
        sender = self.start("send", self.name, self.file_of(10))
        self.fails("No space left", "recv", self.name, "-o", "/dev/full")
        self.assertIn("the receiver died or gave up", self.finish(sender, 1)[1])

    def test_a_rival_is_refused_and_harms_nothing(self):
        sender, receiver = self.start_stalled_transfer()
        self.fails("has a sender already", "send", self.name, "/dev/null")
        self.fails("has a receiver already", "recv", self.name, "-o", "-")
        self.finish(sender)
        self.finish(receiver)
        self.assertEqual(self.out.read_bytes(), bytes(5 * MIB))


class BadInput(TransferTest):
    def test_files(self):
        self.fails('cannot open "no\\x1b[2Jfile": No such file', "send", "n", "no\x1b[2Jfile")
        self.fails("it is a folder", "demo", self.folder)
        self.fails("Is a directory", "recv", "n", "-o", self.folder)
        self.fails("No such file", "recv", "n", "-o", self.folder / "absent" / "file")

    def test_arguments(self):
        self.fails("Subcommands", status=2)
        self.fails("FILE is required", "send", "n", status=2)
        self.fails("--output is required", "recv", "n", status=2)
        self.fails("\\x1b[2J", "\x1b[2J", status=2)
        self.fails('"lots" for option size', "demo", "--size=lots", status=2)
        self.fails("at least 64 KiB", "send", "n", "-", "--size=4k")
        self.fails("1 to 80 bytes", "send", "n" * 81, "-")
        self.fails("1 to 80 bytes", "send", "", "-")

    def test_nobody_comes(self):
        self.fails("no sender came", "recv", self.name, "-o", self.out, "--timeout=50ms")
        self.fails("no receiver came", "send", self.name, "-", "--timeout=0")
        self.assertFalse(self.out.exists())


if __name__ == "__main__":
    unittest.main()
