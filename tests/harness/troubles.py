"""Runs ringway with troubles.c."""

import subprocess
from pathlib import Path

from .ringway import program_from


def troubled(lab, **troubles):
    """Options for a launch. A sanitizer's runtime must be loaded first, so this takes the release build."""
    program, library = program_from("RINGWAY_RELEASE"), lab.folder / "troubles.so"
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    variables = {"LD_PRELOAD": library, **troubles}
    return {"program": program, "wrapper": ["env", *(f"{name}={value}" for name, value in variables.items())]}
