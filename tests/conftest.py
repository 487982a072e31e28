"""The fixtures of the black-box tests. harness/__init__.py says how to write one."""

import ctypes
import os
import resource

import pytest

pytest.register_assert_rewrite("harness")

from harness import Lab  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the costly tests at their full size")
    parser.addoption("--seed", type=int, default=1, help="the seed of the chaos test")


def pytest_configure():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def kernel_permits_io_uring():
    io_uring_setup, single_issuer, defer_taskrun = 425, 1 << 12, 1 << 13
    parameters = (ctypes.c_uint32 * 30)(0, 0, single_issuer | defer_taskrun)
    ring = ctypes.CDLL(None).syscall(io_uring_setup, 1, parameters)
    if ring >= 0:
        os.close(ring)
    return ring >= 0


@pytest.fixture(params=["io_uring", "libuv"])
def io(request):
    """Runs a test once on each I/O back end. `lab` follows it."""
    if request.param == "io_uring" and not kernel_permits_io_uring():
        pytest.skip("this kernel refuses io_uring")
    return request.param


@pytest.fixture
def lab(request):
    with Lab(request.getfixturevalue("io") if "io" in request.fixturenames else "auto") as lab:
        yield lab


@pytest.fixture
def long(request):
    return request.config.getoption("--long")
