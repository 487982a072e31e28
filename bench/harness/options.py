"""The command line."""

import argparse
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from . import affinity, faults, prompts
from .proxies import Proxy, Ringway
from .rows import ROWS


# The benchmarks other than speed: their rows' names and titles, and their proxies.
STUDIES: dict[str, tuple[dict[str, str], Sequence[Proxy]]] = {
    "affinity": ({row.name: row.title for row in affinity.SCENARIOS}, affinity.PROXIES),
    "faults": ({row.name: row.title for row in faults.FAULTS}, faults.PROXIES),
    "prompts": ({row.name: row.title for row in prompts.SETTINGS}, prompts.PROXIES),
}


@dataclass(frozen=True)
class Options:
    benchmark: str
    rows: list[str]
    proxies: list[str]
    rounds: int
    seconds: float
    ringway: Path | None
    compare: Path | None
    own_generator: bool
    perf: bool
    markdown: bool
    trace: Path | None

    def choose(self, proxies: Sequence[Proxy]) -> list[Proxy]:
        """Those that were asked for, each ringway followed by the build that it is compared with."""
        chosen: list[Proxy] = []
        for proxy in (proxy for proxy in proxies if proxy.name in self.proxies):
            if not isinstance(proxy, Ringway):
                chosen.append(proxy)
                continue
            chosen.append(replace(proxy, program=self.ringway or proxy.program))
            if self.compare:
                chosen.append(replace(proxy, name=f"{proxy.name}-other", program=self.compare))
        return chosen


def program(text: str) -> Path:
    if not os.path.isfile(text) or not os.access(text, os.X_OK):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return Path(text).resolve()


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Installs what is missing, builds, and compares ringway with HAProxy and nginx.",
        epilog="\n".join([
            "rows:", *(f"  {row.name:17}{row.title}" for row in ROWS),
            *(f"\nrows of {study}:" + "".join(f"\n  {name:17}{title}" for name, title in titles.items())
              for study, (titles, _) in STUDIES.items()),
        ]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("benchmark", nargs="?", choices=("speed", *STUDIES), default="speed", help="default: speed")
    add("--rows", default="*", metavar="NAME,...", help="only these rows; * matches anything")
    add("--proxies", default="*", metavar="NAME,...", help="only these proxies, such as 'ringway*,relay'")
    add("--rounds", type=int, metavar="N", help="default: 5 for speed, and 1 for the others")
    add("--seconds", type=float, default=1.3, metavar="S", help="measured per trial; default: %(default)s")
    add("--ringway", type=program, metavar="PROGRAM", help="measure this, and do not build ringway")
    add("--compare", type=program, metavar="PROGRAM", help="run this second build beside each ringway")
    add("--own-generator", action="store_true", help="use the cheaper built-in generator in place of wrk")
    add("--perf", action="store_true", help="after each row, profile ringway in one more trial")
    add("--trace", type=Path, metavar="FILE",
        help="recorded traffic, for affinity or prompts")
    add("--markdown", action="store_true", help="print the tables as Markdown")
    return parser


def parse_options() -> Options:
    parser = make_parser()
    given = parser.parse_args()

    def matching(patterns: str, names: list[str]) -> list[str]:
        names = list(dict.fromkeys(names))
        for pattern in patterns.split(","):
            if not any(fnmatchcase(name, pattern) for name in names):
                parser.error(f"'{pattern}' matches none of: {', '.join(names)}")
        return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns.split(","))]

    study = STUDIES.get(given.benchmark)
    if study:
        rows = matching(given.rows, list(study[0]))
        proxies = matching(given.proxies, [proxy.name for proxy in study[1]])
    else:
        rows = matching(given.rows, [row.name for row in ROWS])
        in_rows = [proxy.name for row in ROWS if row.name in rows for proxy in row.proxies]
        proxies = matching(given.proxies, in_rows)
    rounds = given.rounds if given.rounds is not None else 1 if study else 5
    if rounds < 1 or not 0.1 <= given.seconds <= 600:
        parser.error("--rounds must be at least 1, and --seconds from 0.1 to 600")
    if given.trace and not given.trace.is_file():
        parser.error(f"{given.trace} is not a file")
    if study and given.perf:
        parser.error("--perf is for the speed rows")
    return Options(given.benchmark, rows, proxies, rounds, given.seconds, given.ringway, given.compare,
                   given.own_generator, given.perf, given.markdown, given.trace)
