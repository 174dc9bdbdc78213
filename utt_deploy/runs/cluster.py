"""Spreading tasks over a Ray cluster whose machines share a disk."""

import functools
import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from utt_deploy import BackendError, InputError, Model
from utt_deploy.errors import first_line, needs_extra
from utt_deploy.runs.following import Settings
from utt_deploy.runs.planning import LOCAL_CLUSTER, Task
from utt_deploy.runs.tasks import Outcome, Stop, run_task
from utt_deploy.storage import cache_folder

RETRIES = 3


@contextmanager
def private_ray_environment() -> Iterator[dict[str, str]]:
    """Variables with which a Ray that starts here listens on loopback and calls nobody."""
    with tempfile.TemporaryDirectory() as home:
        # Even with usage reports off, Ray asks three clouds' metadata addresses which one it is in,
        # unless it finds this file at home.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield {
            "RAY_USAGE_STATS_ENABLED": "0",
            # A cluster would still report that it does not report.
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "HOME": home,
            "USERPROFILE": home,
            "PYTHONUSERBASE": site.getuserbase(),
            "UTT_CACHE": str(cache_folder().resolve()),
        }


def run_on_ray(tasks: list[Task], settings: Settings, address: str) -> Iterator[Outcome]:
    """A task whose worker dies is run again from its start."""
    with _connected(address) as ray:
        wants_gpu = settings.model["device"] != "cpu" and ray.cluster_resources().get("GPU", 0) > 0
        if settings.model["device"] == "cuda" and not wants_gpu:
            raise BackendError("this Ray cluster has no GPU")
        # Without max_calls=0, Ray would start a worker, and load a model, for each GPU task.
        remote = ray.remote(
            num_cpus=settings.model["threads"],
            num_gpus=int(wants_gpu),
            max_retries=RETRIES,
            max_calls=0,
        )(_work)
        waiting = {remote.remote(task, settings): task for task in tasks}
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            task = waiting.pop(done)
            try:
                yield ray.get(done)
            except ray.exceptions.RayError as error:
                yield Outcome(task, None, first_line(getattr(error, "cause", None) or error))


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    with private_ray_environment() as private:
        is_local = address == LOCAL_CLUSTER
        variables = private if is_local else {"RAY_USAGE_STATS_ENABLED": "0"}
        with mock.patch.dict(os.environ, variables):
            with needs_extra("ray", "--ray"):
                import ray
            options: dict[str, Any] = {"include_dashboard": False} if is_local else {}
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise BackendError(f"cannot reach Ray at {address}: {first_line(error)}") from error
            try:
                yield ray
            finally:
                ray.shutdown()


def _work(task: Task, settings: Settings) -> Outcome:
    try:
        model = _model(**settings.model)
    except (InputError, BackendError) as error:
        return Outcome(task, None, str(error), isinstance(error, InputError))
    return run_task(task, settings, model, Stop())


@functools.lru_cache(1)
def _model(**arguments: Any) -> Model:
    return Model(**arguments)
