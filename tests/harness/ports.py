"""Ports that stay a test's own while nothing listens on them.

They lie below the ephemeral range, so the kernel hands them to nobody. Test processes keep off each other's
by binding an abstract Unix socket named after the port, which vanishes with its owner.
"""

import random
import socket
from pathlib import Path

FIRST = 12000
EPHEMERAL = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])


def claim_port():
    """Returns a port, and the socket that holds the claim until it is closed."""
    for _ in range(1000):
        port = random.SystemRandom().randrange(FIRST if EPHEMERAL > FIRST + 1000 else 1024, EPHEMERAL)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0ringway-test-port-{port}")
            with socket.socket() as trial:
                trial.bind(("", port))
            return port, claim
        except OSError:
            claim.close()
    raise RuntimeError("no port is free")
