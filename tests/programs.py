"""Programs that some tests need. CI installs them; elsewhere a test without its own is skipped."""

import os
import shutil
import socket
import time

import pytest


def program(name):
    found = shutil.which(name)
    if not found:
        (pytest.fail if os.getenv("CI") else pytest.skip)(f"{name} is not installed")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result
