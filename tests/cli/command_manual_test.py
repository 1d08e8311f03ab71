"""The manual page, as real formatters show it, against the command's own --help."""

import json
import re
import subprocess
import unittest
from pathlib import Path

from command_support import Help, output_of

PAGE = Path(__file__).parents[2] / "cli" / "pinpool.1"
FLAG = re.compile(r"(?<![\w-])(--?[a-z][a-z-]*)(?: ([A-Z][A-Z=]+))?")


def entries(text, indent):
    """The items of a list whose tags are indented that far, as {tag: all that follows}."""
    parts = re.split(rf"^ {{{indent}}}(\S.*)$", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def described_flags(text, indent):
    """{flag: (its value's name, its description)}"""
    flags = {}
    for line, rest in entries(text, indent).items():
        tag, _, beside = line.partition("  ")
        if tag.startswith("-"):
            names, values = zip(*FLAG.findall(tag), strict=True)
            flags |= dict.fromkeys(names, (values[-1], beside + rest))
    return flags


class Manual(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        # Wide enough for each paragraph to be one line.
        shown = subprocess.check_output(["mandoc", "-Tascii", "-Owidth=999", PAGE], text=True)
        cls.sections = entries(re.sub(".\b", "", shown), 0)
        options = cls.sections["OPTIONS"]
        cls.general = described_flags(re.split(r"\n {3}\S", options)[0], 5)
        cls.groups = {title.lower(): text for title, text in entries(options, 3).items()}
        cls.subcommands = {
            synopsis.split()[0]: (synopsis, text)
            for synopsis, text in entries(cls.sections["SUBCOMMANDS"], 5).items()
        }

    def flags_of_groups_in(self, text):
        flags = {}
        for group in re.findall(r"(?:\[|include the )(\w+ flags)", text):
            text = self.groups[group]
            flags |= described_flags(text, 5) | self.flags_of_groups_in(text)
        return flags

    def test_formatters_have_no_complaint(self):
        for words in (
            ["mandoc", "-Tlint", "-Wwarning"],
            ["groff", "-mandoc", "-Tutf8", "-wall", "-z"],
        ):
            done = subprocess.run([*words, PAGE], capture_output=True, text=True)
            self.assertEqual((done.returncode, done.stdout + done.stderr), (0, ""))

    def test_it_has_the_subcommands(self):
        self.assertCountEqual(self.subcommands, Help().subcommands)
        self.assertLessEqual(Help().flags.keys(), self.general.keys())

    def test_each_has_its_flags_with_their_values_and_defaults(self):
        for name, (synopsis, text) in self.subcommands.items():
            with self.subTest(name):
                real = Help(name).flags
                grouped = self.flags_of_groups_in(synopsis)
                listed = dict(FLAG.findall(synopsis)) | {"--help": ""}
                listed |= {flag: value for flag, (value, _) in grouped.items() if flag[1] == "-"}
                self.assertEqual(listed, {flag: real[flag][0] for flag in real if flag[1] == "-"})

                own = described_flags(text, 13)
                self.assertLessEqual(own.keys() | grouped.keys(), real.keys())
                described = self.general | grouped | own
                for flag, (value, summary) in real.items():
                    self.assertEqual(described[flag][0], value, flag)
                    default = re.findall(r"\(([^()]*)\)$", summary)
                    stated = re.findall(r"The default is (.*?)\.\s", described[flag][1])
                    self.assertEqual(stated, default, flag)

    def test_each_has_its_arguments(self):
        for name, (synopsis, _) in self.subcommands.items():
            with self.subTest(name):
                found = re.findall(r"(\[?)([A-Z]+)( \.\.\.)?", FLAG.sub("", synopsis))
                listed = [(word, not optional, bool(more)) for optional, word, more in found]
                self.assertEqual(listed, Help(name).arguments)

    def test_it_has_the_selftests(self):
        tags = entries(self.subcommands["selftest"][1], 13)
        listed = [match[1] for tag in tags if (match := re.match(r"([a-z][\w-]*)  ", tag))]
        self.assertEqual(listed, Help("selftest").choices)

    def test_its_variables_exist(self):
        real = {each["variable"] for each in json.loads(output_of("info", "--json"))["parameters"]}
        named = set(re.findall(r"PINPOOL_\w+", self.sections["ENVIRONMENT"]))
        self.assertIn("PINPOOL_LOG", named)
        self.assertLessEqual(named, real)

    def test_its_examples_use_what_exists(self):
        examples = re.findall(r"^ +pinpool (\S+)(.*)", self.sections["EXAMPLES"], re.MULTILINE)
        self.assertTrue(examples)
        for name, rest in examples:
            self.assertIn(name, self.subcommands)
            self.assertLessEqual(dict(FLAG.findall(rest)).keys(), Help(name).flags.keys())


if __name__ == "__main__":
    unittest.main()
