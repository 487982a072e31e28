"""Exits with 0 if every trial was free of faults, whatever the figures."""

import os
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from .affinity import run_affinity
from .faults import run_faults
from .machine import ALL_CPUS, LOAD_CPUS, TOP, Failure
from .options import STUDIES, Options, parse_options
from .prompts import run_prompts
from .proxies import MAX_CONNECTIONS
from .report import describe_machine
from .speed import run_speed
from .table import print_faults

DESCRIPTORS = 2 * MAX_CONNECTIONS + 2000


def prepare(options: Options) -> None:
    if len(ALL_CPUS) < 2:
        raise Failure("this needs two CPUs: one for the proxy and one for the load")
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if allowed < DESCRIPTORS:
        raise Failure(f"this needs {DESCRIPTORS} open files, and `ulimit -Hn` allows {allowed}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, allowed))

    builds_ringway = not options.ringway and any(name.startswith("ringway") for name in options.proxies)
    wanted = {"ringway": builds_ringway, "perf": options.perf, "debian-13": options.debian_13}
    if subprocess.call([TOP / "bench" / "prepare", *(word for word in wanted if wanted[word])]):
        raise Failure("the build failed")
    os.sched_setaffinity(0, LOAD_CPUS)


def run(options: Options, folder: Path) -> list[str]:
    """Returns the faults."""
    if options.benchmark == "speed":
        return run_speed(options, folder)
    proxies = options.choose(STUDIES[options.benchmark][1])
    if options.benchmark == "faults":
        return run_faults(options.rows, proxies, options.rounds, options.markdown, folder)
    study = run_affinity if options.benchmark == "affinity" else run_prompts
    return study(options.rows, proxies, options.rounds, options.markdown, folder, options.trace)


def main() -> int:
    options = parse_options()
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    try:
        prepare(options)
        print(describe_machine(options.debian_13))
        with tempfile.TemporaryDirectory(prefix="ringway-bench-") as name:
            faults = run(options, Path(name))
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    print_faults(faults)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
