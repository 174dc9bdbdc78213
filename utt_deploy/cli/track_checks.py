"""What `utt-track` does alike for one source and for many."""

from pathlib import Path
from typing import Any

from utt_deploy import InputError, Tracker
from utt_deploy.bundle import MANIFEST
from utt_deploy.io.addresses import is_address
from utt_deploy.io.outputs import check_endings, check_writable
from utt_deploy.runs.following import Outputs, Settings


def check_outputs(outputs: list[Outputs], sources: list[str], settings: Settings) -> None:
    check_endings(path for one in outputs for path in one.results)
    inputs = [Path(source) for source in sources if not is_address(source)]
    inputs += [Path(settings.tracker["detector"]), Path(settings.model["bundle"], MANIFEST)]
    check_writable([path for one in outputs for path in one.paths], inputs)
    for _, stats in outputs:
        if stats and stats.suffix.lower() != ".json":
            raise InputError(f"--stats {stats} must end in .json")


def describe_tracker(tracker: Tracker) -> str:
    detector = f"\ndetecting with {tracker.detector_name}" if tracker.detector_name else ""
    return f"running {tracker.model}{detector}"


def describe(stats: dict[str, Any]) -> str:
    frames, seconds = stats["frames"], stats["wall_seconds"]
    return (
        f"{frames} frames, {stats['tracks']} tracks in {seconds:.1f} s: {frames / seconds:.1f} FPS "
        f"in all, {frames / (stats['track_seconds'] or 1):.1f} FPS tracking"
    ) + f", {stats['dropped']} frames dropped" * bool(stats["dropped"])
