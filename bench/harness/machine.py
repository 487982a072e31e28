"""Where things run: the address, the CPUs, and processes that never outlive the benchmark."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
os.environ["PATH"] += f":/usr/sbin:{TOP}/.deps/bin"  # Where the peers are.
PROGRAMS = TOP / "build-bench" / "bench"

# Clients connect from 127.0.0.1, so the ports that they leave in TIME_WAIT never stop a bind here.
HOST = "127.0.0.2"
PATIENCE_SECONDS = 10

ALL_CPUS = frozenset(os.sched_getaffinity(0))
PROXY_CPUS = frozenset({max(ALL_CPUS)})
LOAD_CPUS = frozenset({min(ALL_CPUS)})


class Failure(Exception):
    """A trial that gave no figure, and why."""


@dataclass(frozen=True)
class Cpu:
    """The total is exact. The kernel only samples its split, a few hundred times a second."""

    seconds: float
    user_ticks: int
    system_ticks: int


class Process:
    """A program and its children, ended on leaving a `with` block, or by the kernel if we are killed."""

    def __init__(self, command: Sequence[object], cpus: frozenset[int] = LOAD_CPUS) -> None:
        self.name = Path(str(command[0])).name
        self._output = tempfile.TemporaryFile("ab+")
        pinned = ["setpriv", "--pdeathsig", "TERM", "taskset", "--cpu-list", ",".join(map(str, cpus))]
        self._child = subprocess.Popen(
            [*pinned, *map(str, command)],
            stdin=subprocess.DEVNULL, stdout=self._output, stderr=self._output, start_new_session=True,
        )
        self.pid = self._child.pid

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._child.returncode != 0:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()
        self._output.close()

    def output(self) -> str:
        return os.pread(self._output.fileno(), 1 << 20, 0).decode(errors="replace")

    def failure(self, what: str) -> Failure:
        return Failure(f"{self.name} {what}: {self.output().strip()[-600:] or 'it printed nothing'}")

    def check_running(self) -> None:
        if self._child.poll() is not None:
            raise self.failure(f"ended with status {self._child.returncode}")

    def wait_until(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            self.check_running()
            if time.monotonic() > deadline:
                raise self.failure(f"did not {what} in {PATIENCE_SECONDS} s")
            time.sleep(0.003)

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def finish(self, seconds: float = PATIENCE_SECONDS, statuses: Sequence[int] = (0,)) -> str:
        """Waits for it to succeed, and returns what it printed."""
        try:
            status = self._child.wait(seconds)
        except subprocess.TimeoutExpired:
            raise self.failure(f"did not finish in {seconds} s") from None
        if status not in statuses:
            raise self.failure(f"ended with status {status}")
        return self.output()

    def pids(self) -> list[int]:
        found = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == self.pid:
                    found.append(pid)
        return found

    def cpu(self) -> Cpu:
        """Of every process and thread, ended threads included."""
        pids = self.pids()
        stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
        # The clock that clock_getcpuclockid(3) names.
        seconds = sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)
        return Cpu(seconds, sum(int(stat[11]) for stat in stats), sum(int(stat[12]) for stat in stats))

    def thread_run_ns(self) -> dict[str, int]:
        threads = Path(f"/proc/{self.pid}/task").iterdir()
        return {thread.name: int((thread / "schedstat").read_text().split()[0]) for thread in threads}

    def memory_bytes(self) -> int:
        """Resident and not backed by a file. What the kernel holds for sockets is not in it."""
        return 1024 * sum(
            int(line.split()[1])
            for pid in self.pids()
            for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
            if line.startswith(("Pss_Anon:", "Pss_Shmem:"))
        )


def run(command: Sequence[object], statuses: Sequence[int] = (0,)) -> str:
    with Process(command) as process:
        return process.finish(statuses=statuses)


def own_program(name: str, **arguments: object) -> list[object]:
    """The command for one of bench/programs."""
    words = (f"{key}={int(value) if isinstance(value, bool) else value}" for key, value in arguments.items())
    return [PROGRAMS / name, f"host={HOST}", *words]


@contextmanager
def beside_proxy() -> Iterator[None]:
    """Whenever we run on its core the proxy does not, so its clock is up to date and not a tick behind."""
    os.sched_setaffinity(0, PROXY_CPUS)
    try:
        yield
    finally:
        os.sched_setaffinity(0, LOAD_CPUS)


def free_ports(count: int) -> list[int]:
    with socket.create_server((HOST, 0)) as holder:
        return [holder.getsockname()[1], *(free_ports(count - 1) if count > 1 else [])]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def idle_seconds() -> float:
    """Of the proxy's core and the load's together. Time that a hypervisor takes away is not idle."""
    names = {f"cpu{cpu}" for cpu in PROXY_CPUS | LOAD_CPUS}
    lines = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    return sum(int(line[4]) + int(line[5]) for line in lines if line[0] in names) / os.sysconf("SC_CLK_TCK")


def tcp_count(name: str) -> int:
    """Of the whole machine, since it started."""
    lines = Path("/proc/net/snmp").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("Tcp:"))
    return int(values[names.index(name)])
