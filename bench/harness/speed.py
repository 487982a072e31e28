"""Runs the chosen rows, in interleaved rounds."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from .generators import Own, Wrk
from .machine import TOP, Failure, run
from .options import Options
from .proxies import PEERS, Proxy, Ringway
from .report import Report, Rounds
from .rows import Row
from .trials import Result, Trial, measure_load

PROFILES = TOP / "build-bench" / "profiles"
PROFILE_LINES = 30


def attempt(row: Row, trial: Trial) -> Result:
    try:
        return row.measure(trial)
    except (Failure, OSError) as failure:
        return Result(faults=[str(failure)])


def trial_of(row: Row, proxy: Proxy, options: Options, folder: Path) -> Trial:
    trial = Trial(folder, proxy, row.traffic, row.generator, row.cpus, options.seconds)
    return replace(trial, generator=Own) if options.own_generator and row.generator is Wrk else trial


def with_rate(row: Row, options: Options, folder: Path) -> Row:
    highest = max(measure_load(trial_of(row, peer, options, folder)).figures["per_second"] for peer in PEERS)
    return replace(row, traffic=replace(row.traffic, rate=round(highest / 2)))


def run_rounds(row: Row, proxies: list[Proxy], options: Options, folder: Path) -> Rounds:
    """Each round starts with another proxy, so that none always runs first or last."""
    rounds: Rounds = {proxy.name: [] for proxy in proxies}
    for number in range(options.rounds):
        first = number % len(proxies)
        for proxy in proxies[first:] + proxies[:first]:
            rounds[proxy.name].append(attempt(row, trial_of(row, proxy, options, folder)))
    return rounds


def run_at_once(row: Row, proxies: list[Proxy], options: Options, folder: Path) -> Rounds:
    def run_apart(proxy: Proxy) -> Result:
        return attempt(row, trial_of(row, proxy, options, Path(tempfile.mkdtemp(dir=folder))))

    with ThreadPoolExecutor(len(proxies) * options.rounds) as threads:
        running = {proxy.name: threads.map(run_apart, [proxy] * options.rounds) for proxy in proxies}
        return {name: list(results) for name, results in running.items()}


def profile(row: Row, proxy: Proxy, options: Options, folder: Path) -> list[str]:
    """In a trial of its own, since profiling costs the proxy time. Returns that trial's faults."""
    PROFILES.mkdir(exist_ok=True)
    file = PROFILES / f"{row.name}-{proxy.name}.data"
    faults = attempt(row, replace(trial_of(row, proxy, options, folder), profile=file)).faults
    if not faults:
        print(f"\nperf report -i {file}", file=sys.stderr)
        for order in "dso", "dso,symbol":
            lines = run(["perf", "report", "--input", file, "--stdio", "--quiet", "--no-children",
                         "--call-graph=none", f"--sort={order}", "--percent-limit=0.3"]).splitlines()
            print(*[line.rstrip(" -") for line in lines if line][:PROFILE_LINES], sep="\n", file=sys.stderr)
    return faults


def run_speed(options: Options, folder: Path) -> list[str]:
    """Returns the faults."""
    print(f"Medians of {options.rounds} rounds of {options.seconds:g} s. A ratio above 1 is better.")
    report = Report(options.markdown, options.compare is not None, options.speed_rows)
    faults = []
    for row in options.speed_rows:
        proxies = options.choose(row.proxies)
        if not proxies:
            continue
        if row.at_half_rate:
            row = with_rate(row, options, folder)
        rounds = (run_at_once if row.at_once else run_rounds)(row, proxies, options, folder)
        report.add(row, rounds)
        for proxy in proxies:
            found = [fault for result in rounds[proxy.name] for fault in result.faults]
            if options.perf and isinstance(proxy, Ringway) and row.measure is measure_load:
                found += profile(row, proxy, options, folder)
            faults += [f"{row.name}, {proxy.name}: {fault}" for fault in dict.fromkeys(found)]
    return faults
