"""Debian's Chromium, kept to loopback."""

import os
import shutil

import pytest

from harness import run


def rendered(url, folder, *flags):
    """The page once its scripts have run."""
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    return run("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
               "--disable-background-networking", "--disable-component-update", f"--user-data-dir={folder}/chromium",
               "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--virtual-time-budget=2500", "--dump-dom",
               *(["--no-sandbox"] if os.geteuid() == 0 else []), *flags, url, timeout=300).stdout
