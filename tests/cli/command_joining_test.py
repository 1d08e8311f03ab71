"""Tests of `pinpool hold` and `reclaim`, which join pools."""

import os
import signal
import unittest

from command_support import MIB, NOTHING, PoolTest, mebibytes


def member_id(holder):
    return int(holder.greeting.split()[-1])


class Hold(PoolTest):
    def test_roots_outlast_a_restart_of_all_workers(self):
        holder = self.hold()
        self.assertRegex(holder.greeting.decode(), f'^holding pool "{self.name}" of 16 MiB')
        for worker in [self.worker(f"publish root{index} text{index}") for index in range(3)]:
            worker.kill()
        self.json("reclaim", self.name)
        for index in range(3):
            self.assertEqual(self.worker().do(f"read-root root{index}"), f"text{index}")

    def test_it_joins_a_pool_as_it_is_and_outlasts_the_creator(self):
        creator = self.hold()
        self.assertIn(b"of 16 MiB", self.hold("--option=size=1M").greeting)
        self.worker("publish root text").kill()
        creator.kill()
        creator.wait()
        self.assertEqual(self.worker().do("read-root root"), "text")

    def test_signals_make_it_leave(self):
        def heed_hangups():
            signal.signal(signal.SIGHUP, signal.SIG_DFL)

        last = self.hold()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            holder = self.hold(preexec_fn=heed_hangups)
            holder.send_signal(number)
            self.assertEqual(self.finish(holder), (b"", ""))
            self.assertEqual(self.member(member_id(holder))["state"], "left")
        last.terminate()
        self.finish(last)
        self.fails("no pool named", "stat", self.name)

    def test_nohup_keeps_it_through_a_hangup(self):
        holder = self.hold(under=["nohup"])
        holder.send_signal(signal.SIGHUP)
        self.assertEqual(self.member(member_id(holder))["state"], "alive")

    def test_options_by_flag_by_key_and_by_variable(self):
        self.hold()
        self.assert_has(self.stat(), max_size=16 * MIB, auto_reclaim=False, quarantine_seconds=None)
        self.name += "2"
        self.hold(
            *("--quarantine=1.5s", "--option", "auto_reclaim=on", "--option", "size=2M"),
            env={**os.environ, "PINPOOL_MAX_SIZE": "1G"},
        )
        self.assert_has(
            self.stat(),
            size=2 * MIB,
            max_size=1024 * MIB,
            auto_reclaim=True,
            quarantine_seconds=1.5,
        )
        self.assertIn("auto_reclaim on, quarantine 1.5 s", self.text("stat", self.name))

    def test_it_reclaims_the_dead_if_asked(self):
        self.hold("--auto-reclaim=on")
        worker = self.worker("own 1048576")
        self.assertEqual(self.stat()["live"], mebibytes(1, 1))
        worker.kill()
        self.wait_until(lambda: self.stat()["live"] == NOTHING)

    @unittest.skipUnless(os.geteuid() == 0, "only root can be two users")
    def test_another_user_comes_by_a_path(self):
        path = self.folder / "socket"
        guest = {"user": 54323, "group": 54323, "extra_groups": []}
        self.hold("--allow-users=54323", name=path)
        self.fails("user 0", "stat", path, **guest)
        for subcommand in ("stat", "check", "reclaim"):
            report = self.json(subcommand, path, "--allow-users=0", **guest)
            self.assertEqual(report["name"], str(path))

    def test_arguments(self):
        self.fails("NAME is required", "hold", status=2)
        self.fails("expected on or off", "hold", self.name, "--auto-reclaim=maybe", status=2)
        self.fails('unknown option "colour"', "hold", self.name, "--option=colour=red", status=2)
        self.fails("write KEY=VALUE", "hold", self.name, "--option=size", status=2)
        self.fails("less than size", "hold", self.name, "--size=2M", "--max-size=1M")
        self.fails("1 to 80 bytes", "hold", "")


class Reclaim(PoolTest):
    def setUp(self):
        super().setUp()
        self.holder = self.hold()

    def reclaim(self, *flags):
        return self.json("reclaim", self.name, *flags)

    def test_all_the_dead_and_nobody_else(self):
        self.worker("own 1048576")
        self.worker("own 1048576", "leave")
        self.worker("own 2097152").kill()
        self.worker("share 3145728", "hold-again").kill()
        self.assert_has(self.reclaim(), freed=mebibytes(2, 5), holds_dropped=2, quarantined=NOTHING)
        self.assertEqual(self.stat()["live"], mebibytes(2, 2))
        self.assert_has(self.reclaim(), freed=NOTHING, holds_dropped=0)

    def test_one_member_that_died_or_left(self):
        left = self.worker("own 1048576", "leave")
        dead, spared = self.worker("own 2097152"), self.worker("own 3145728")
        dead.kill()
        spared.kill()
        self.assertEqual(self.reclaim(f"--member={dead.id}")["freed"], mebibytes(1, 2))
        self.assertEqual(self.reclaim(f"--member={left.id}")["freed"], mebibytes(1, 1))
        self.assertEqual(self.member(spared.id)["owned"], mebibytes(1, 3))

    def test_tickets_stay_unless_they_are_cancelled(self):
        self.worker("share 1048576", "ticket").kill()
        self.assert_has(self.reclaim(), freed=NOTHING, holds_dropped=1, tickets_cancelled=0)
        self.assertRegex(
            self.text("reclaim", self.name, "--cancel-tickets"),
            "freed +1 MiB in 1 block\ndropped +0 holds\ncancelled +1 ticket\nquarantined +nothing",
        )

    def test_a_quarantine_and_its_end(self):
        worker = self.worker("device", "own 2097152")
        worker.kill()
        self.assert_has(self.reclaim(), freed=NOTHING, quarantined=mebibytes(1, 2))
        self.assertEqual(self.stat()["quarantined"], mebibytes(1, 2))
        self.assert_has(self.member(worker.id), device_writes=True, quarantined=True)
        self.assertIn("died, device writes, quarantined", self.text("stat", self.name))
        self.assertEqual(self.reclaim("--end-quarantine")["freed"], mebibytes(1, 2))
        self.assertEqual(self.stat()["quarantined"], NOTHING)

    def test_wrong_members(self):
        self.fails("it is alive", "reclaim", self.name, f"--member={member_id(self.holder)}")
        self.fails("never had a member 7", "reclaim", self.name, "--member=7")
        self.fails("expected a whole number", "reclaim", self.name, "--member=-1", status=2)


if __name__ == "__main__":
    unittest.main()
