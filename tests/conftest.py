"""Fixtures and hooks that every folder of Python tests uses."""

import contextlib
import itertools
import os

import pytest

import mocks
from browser import Browser
from harness import KVROUTE, Router


def forbid_skip(report):
    """With KVROUTE_NO_SKIPS=1, as in CI, a tool that is missing cannot leave its tests unrun and the run green."""
    if os.environ.get("KVROUTE_NO_SKIPS") == "1" and report.skipped and not hasattr(report, "wasxfail"):
        path, line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{reason} ({os.path.basename(path)}:{line}), and KVROUTE_NO_SKIPS=1 allows no skip"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_make_collect_report():
    forbid_skip((yield).get_result())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    forbid_skip((yield).get_result())


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(cleanup):
    """Stops a mock or a router when the test ends."""
    def started(thing):
        cleanup.callback(thing.stop)
        return thing
    return started


@pytest.fixture
def serve(start, tmp_path):
    """Starts a router; the keyword arguments are its config."""
    numbers = itertools.count()
    return lambda *flags, env=None, program=KVROUTE, port=None, control_port=None, **config: start(
        Router(tmp_path / f"router{next(numbers)}", config, flags, env, program, port, control_port))


@pytest.fixture
def worker(start):
    return start(mocks.Worker())


@pytest.fixture(scope="module")
def browser():
    opened = Browser()
    yield opened
    opened.stop()
