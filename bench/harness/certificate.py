"""The one certificate of every proxy and backend."""

from pathlib import Path

from .machine import run
from .traffic import SERVER_NAME


def certificate(folder: Path) -> Path:
    """A file with an ECDSA P-256 key and its self-signed certificate."""
    file = folder / "site.pem"
    if not file.exists():
        run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
             "-subj", f"/CN={SERVER_NAME}", "-addext", f"subjectAltName=DNS:{SERVER_NAME}",
             "-days", 365, "-keyout", file, "-out", file])
    return file
