"""Fixtures that every folder of Python tests uses."""

import contextlib
import itertools

import pytest

import mocks
from harness import KVROUTE, Router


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
    return lambda *flags, env=None, program=KVROUTE, control_port=0, **config: start(
        Router(tmp_path / f"router{next(numbers)}", config, flags, env, program, control_port))


@pytest.fixture
def worker(start):
    return start(mocks.Worker())
