"""Tests against real servers. Only `make test-slurm` and `make test-s3` run them."""

import socket
import subprocess
from contextlib import ExitStack

import psutil
import pytest


@pytest.fixture(scope="module")
def free_port():
    def find():
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return probe.getsockname()[1]

    return find


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Start a server that lasts until the module ends."""
    logs = tmp_path_factory.mktemp("logs")

    def stop(process):
        for each in [*psutil.Process(process.pid).children(recursive=True), process]:
            each.kill()
        process.wait()

    with ExitStack() as stack:

        def start(name, *command, env=None):
            log = stack.enter_context((logs / name).open("w"))
            process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=env)
            stack.callback(lambda: process.poll() is None and stop(process))
            return process

        yield start
