"""Start or join a Dask cluster for Beam, and watch it so that its death is an error, not a hang."""

import json
import logging
import os
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import dask
from distributed import Client, KilledWorker, Nanny, Scheduler, SpecCluster, WorkerPlugin, wait

from vqa_prep.core import urls
from vqa_prep.core.devices import given_cores, listed_gpus
from vqa_prep.core.errors import VqaPrepError
from vqa_prep.core.logs import at_level, log
from vqa_prep.core.processes import main_script_hidden

_RESUME = "Run the same command again to go on; finished shards are kept."


class _UrlSecrets(WorkerPlugin):
    """A Dask plugin that gives each worker the secrets of the job's URLs."""

    def __init__(self, secrets: str) -> None:
        self._secrets = secrets

    def setup(self, worker: Any) -> None:
        urls.learn(json.loads(self._secrets))


class Cluster:
    """A connection to a Dask cluster, on which Beam pipelines are run."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.address = client.scheduler.address
        # Dask's own setting for how long to wait for a worker, which it leaves unset.
        setting = dask.config.get("distributed.scheduler.no-workers-timeout", None)
        self._patience = dask.utils.parse_timedelta(setting or "60s")

    def workers_per_host(self) -> int:
        """Return the largest number of workers on one host."""
        self._await_workers()
        hosts = Counter(address.rpartition(":")[0] for address in self._client.nthreads())
        return max(hosts.values(), default=1)

    def share_url_secrets(self) -> None:
        """Send the URLs' secrets to workers that did not inherit our environment."""
        if secrets := os.environ.get(urls.VARIABLE):
            self._client.register_plugin(_UrlSecrets(secrets))

    def count_gpu_workers(self) -> int:
        """Return how many workers are on a machine that has a GPU."""
        self._await_workers()
        answers = self._client.run(listed_gpus, on_error="ignore")  # a worker may just have died
        return sum(map(bool, answers.values()))

    def run(self, pipeline: Any) -> None:
        """Run a pipeline to its end. Raise if the scheduler or all the workers are lost."""
        result = pipeline.run()
        try:
            while not self._is_over(result.futures):
                self._await_workers()
            result.wait_until_finish()
        except KilledWorker:
            raise VqaPrepError(
                "One shard killed its worker again and again, most likely for lack of memory. "
                f"Use fewer workers or a smaller --shard-size. {_RESUME}"
            ) from None
        except (CancelledError, OSError) as error:
            raise VqaPrepError(
                f"The Dask scheduler at {self.address} was lost. {_RESUME}"
            ) from error
        finally:
            result.client.close(timeout=5)  # Beam leaves its client open

    def _is_over(self, futures: Sequence[Any]) -> bool:
        try:
            wait(futures, timeout=2)
        except TimeoutError:
            return False
        return True

    def _await_workers(self) -> None:
        """Wait until the cluster has a worker, or raise if none comes in time."""
        if self._client.nthreads():
            return
        log.warning(f"Waiting up to {self._patience:.0f} s for a Dask worker.")
        deadline = time.monotonic() + self._patience
        while not self._client.nthreads():
            if time.monotonic() > deadline:
                raise VqaPrepError(f"The Dask cluster at {self.address} has no worker. {_RESUME}")
            time.sleep(0.5)


@contextmanager
def existing(address: str) -> Iterator[Cluster]:
    """Yield a connection to the user's own cluster, whose scheduler is at `address`."""
    try:
        client = Client(address, timeout=dask.config.get("distributed.comm.timeouts.connect"))
    except (OSError, ValueError) as error:
        raise VqaPrepError(
            f"Cannot reach a Dask scheduler at {address} ({error}). "
            "Give the address that `dask scheduler` printed, such as tcp://HOST:8786."
        ) from None
    try:
        yield Cluster(client)
    finally:
        client.close(timeout=5)


@contextmanager
def local(workers: int, gpus: Sequence[str]) -> Iterator[Cluster]:
    """Start and yield a cluster on this machine, which listens on loopback only.

    Each worker gets a share of the cores and, if there are `gpus`, one of them.
    """
    threads = max(given_cores() // workers, 1)
    limits = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}
    settings = {
        # Dask's default makes malloc return each large buffer to the system at once.
        "distributed.nanny.pre-spawn-environ": {"MALLOC_TRIM_THRESHOLD_": None},
        "distributed.worker.profile.enabled": False,
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        patch.dict(os.environ, limits),  # a worker loads numpy before it reads its own settings
        dask.config.set(settings),
        main_script_hidden(),
        at_level("distributed", logging.ERROR),  # or Dask logs every connection
        tempfile.TemporaryDirectory() as scratch,
    ):
        nanny = {"nthreads": 1, "memory_limit": 0, "local_directory": scratch, **loopback}
        nanny |= {"silence_logs": logging.CRITICAL, "preload": ["vqa_prep.pipelines.dask_worker"]}
        specs = {
            number: {"cls": Nanny, "options": nanny | {"env": limits | _gpu(gpus, number)}}
            for number in range(workers)
        }
        scheduler = {"cls": Scheduler, "options": {"port": 0, **loopback}}
        with (
            SpecCluster(specs, scheduler) as cluster,
            Client(cluster) as client,
        ):
            client.forward_logging(log.name, log.getEffectiveLevel())
            yield Cluster(client)


def _gpu(gpus: Sequence[str], worker: int) -> dict[str, str]:
    return {"CUDA_VISIBLE_DEVICES": gpus[worker % len(gpus)]} if gpus else {}
