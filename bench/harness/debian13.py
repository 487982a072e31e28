"""Debian 13's peers and libraries, which `bench/prepare debian-13` unpacks, run on any other release."""

import platform
from collections.abc import Sequence

from .machine import TOP

ROOT = TOP / ".deps" / "debian-13"
LIBRARIES = ROOT / "usr" / "lib" / f"{platform.machine()}-linux-gnu"


def on_debian_13(command: Sequence[object]) -> list[object]:
    """A bare name is one of its servers. A library that it lacks comes from this machine."""
    loader = next(LIBRARIES.glob("ld-linux*"))
    return [loader, "--library-path", LIBRARIES, ROOT / "usr" / "sbin" / str(command[0]), *command[1:]]
