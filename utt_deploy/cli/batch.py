"""`utt-track` on several sources."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from utt_deploy import BackendError, InputError, Model
from utt_deploy.cli.command import console, new_run_folder
from utt_deploy.cli.track_checks import check_outputs, describe, describe_tracker
from utt_deploy.detectors.schedule import detector_kind
from utt_deploy.io.addresses import is_address
from utt_deploy.runs.following import Outputs, Settings
from utt_deploy.runs.planning import DEFAULT_FOLDER, LOCAL_CLUSTER, Task, name_of, plan
from utt_deploy.runs.tasks import is_finished, run_here
from utt_deploy.storage import SHIPPED_MODEL, short_hash


def track_many(
    groups: dict[str, dict[str, str] | None], settings: Settings, pattern: Outputs, ray: str | None
) -> None:
    """`groups` has each source that the user named, with its videos if it is a folder or list."""
    named: dict[str, str] = {}
    for source, videos in groups.items():
        named |= {
            _absolute(one): name for one, name in (videos or {source: name_of(source)}).items()
        }
    has_streams, settings = any(map(is_address, named)), _portable(settings)
    if ray and has_streams:
        raise InputError("--ray takes files and folders, and no streams")
    if len(named) > 1 and detector_kind(settings.tracker["detector"]) == "rows":
        raise InputError("a det.txt belongs to one video, but there are several")
    if pattern.results:
        _check(plan(list(named.items()), pattern), groups, settings)
    elif pattern.stats:
        check_outputs([pattern], [], settings)

    # A cluster's machines may have what this one lacks, so there each worker checks for itself.
    model = None if ray not in (None, LOCAL_CLUSTER) else Model(**settings.model)
    if model:
        console.print(describe_tracker(settings.new_tracker(model, live=False)))
    if not pattern.results:
        pattern = pattern.within(_default_folder(list(groups), settings, has_streams=has_streams))
    pattern = Outputs(
        [p.absolute() for p in pattern.results], pattern.stats and pattern.stats.absolute()
    )
    tasks = plan(list(named.items()), pattern)
    left = [task for task in tasks if not is_finished(task, settings)]
    if len(left) < len(tasks):
        console.print(f"{len(tasks) - len(left)} of {len(tasks)} are already done")
    if left:
        _run(left, settings, model, ray)


def _run(tasks: list[Task], settings: Settings, model: Model | None, ray: str | None) -> None:
    if ray:
        from utt_deploy.runs.cluster import run_on_ray

        outcomes = run_on_ray(tasks, settings, ray)
    else:
        assert model
        outcomes = run_here(tasks, settings, model)
    failures = []
    with closing(outcomes):  # type: ignore[type-var]
        for number, outcome in enumerate(outcomes, 1):
            text = describe(outcome.stats) if outcome.stats else f"failed: {outcome.error}"
            console.print(f"[{number}/{len(tasks)}] {outcome.task.name}: {text}")
            if outcome.stats:
                print(*outcome.task.outputs.paths, sep="\n", flush=True)
            else:
                failures.append(outcome)
    if failures:
        kind = InputError if all(one.is_bad_input for one in failures) else BackendError
        names = ", ".join(one.task.name for one in failures[:10]) + ", ..." * (len(failures) > 10)
        raise kind(f"{len(failures)} of {len(tasks)} sources failed: {names}")


def _check(tasks: list[Task], groups: dict[str, dict[str, str] | None], settings: Settings) -> None:
    check_outputs(
        [one.outputs for one in tasks], [*groups, *(one.source for one in tasks)], settings
    )
    archives = [Path(name).resolve() for name, videos in groups.items() if videos]
    for path in tasks[0].outputs.results:
        place, results = path.resolve(), DEFAULT_FOLDER.resolve()
        if path.suffix.lower() == ".mp4" and results not in place.parents:
            for folder in set(archives) & set(place.parents):
                raise InputError(f"output {path} is inside {folder}, so a rerun would track it too")


def _default_folder(sources: list[str], settings: Settings, *, has_streams: bool) -> Path:
    """The same command on files gets the same folder, so that it can carry on."""
    if has_streams:
        return new_run_folder("streams")
    key = short_hash(
        list(map(_absolute, sources)), replace(settings, model=settings.model["bundle"])
    )
    folder = DEFAULT_FOLDER / f"{name_of(sources[0])}-{key[:8]}"
    console.print(f"writing to {folder}")
    return folder


def _portable(settings: Settings) -> Settings:
    """With paths that mean the same in a worker, and one thread a graph, as sources share cores."""
    bundle, detector = settings.model["bundle"], settings.tracker["detector"]
    model = {
        "bundle": bundle if bundle.lower() == SHIPPED_MODEL else _absolute(bundle),
        "threads": 1 if settings.model["threads"] is None else settings.model["threads"],
    }
    is_stored = detector not in ("auto", "builtin") and Path(detector).exists()
    tracker = {"detector": _absolute(detector) if is_stored else detector}
    return replace(settings, model=settings.model | model, tracker=settings.tracker | tracker)


def _absolute(source: str) -> str:
    return source if is_address(source) else str(Path(source).resolve())
