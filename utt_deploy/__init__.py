"""Real-time tracking of picked and detected objects with the Unified Transformer Tracker."""

from utt_deploy.detectors.detections import Detections
from utt_deploy.errors import BackendError, InputError
from utt_deploy.io.drawing import Annotator
from utt_deploy.io.frames import Frame
from utt_deploy.io.outputs import open_outputs
from utt_deploy.io.sources import open_source
from utt_deploy.io.viewer import Viewer
from utt_deploy.tracking.model import Model
from utt_deploy.tracking.tracker import Tracker
from utt_deploy.tracking.tracks import Tracks

__all__ = [
    "Annotator",
    "BackendError",
    "Detections",
    "Frame",
    "InputError",
    "Model",
    "Tracker",
    "Tracks",
    "Viewer",
    "open_outputs",
    "open_source",
]
