"""Runs two builds of pinpool_bench in turns, and gives each row's ratio of the second to the first.

The order alternates from round to round, so that a drift of the machine favours neither.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def run(program: Path, options: list[str]) -> dict[str, Row]:
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run([program, file.name, *options], check=True, stdout=subprocess.DEVNULL)
        return {row["key"]: row for row in json.load(file)["rows"]}


def line_for(key: str, rounds: list[tuple[dict[str, Row], dict[str, Row]]]) -> str:
    pairs = [(base[key]["pinpool"], this[key]["pinpool"]) for base, this in rounds]
    ratios = [this / base for base, this in pairs]
    base, this = map(statistics.median, zip(*pairs, strict=True))
    row = rounds[0][1][key]
    return (
        f"| {row['work']} | {row['unit']} | {base:.4g} | {this:.4g} "
        f"| {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", type=Path)
    parser.add_argument("this", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    arguments, options = parser.parse_known_args()
    rounds = []
    for number in range(arguments.rounds):
        order = (arguments.base, arguments.this)[:: 1 if number % 2 == 0 else -1]
        figures = {program: run(program, options) for program in order}
        rounds.append((figures[arguments.base], figures[arguments.this]))
    print("| work | unit | base | this | ratio | range |\n" + "| --- " * 6 + "|")
    for key in rounds[0][1]:
        if key in rounds[0][0]:
            print(line_for(key, rounds))


if __name__ == "__main__":
    main()
