"""Giving outlines to objects that have only a box, so that they can be cut out of photographs."""

import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from json import dumps, loads
from pathlib import Path

import numpy as np
import torch

from utt_deploy import boxes
from utt_deploy.datasets.photos import Label, Photo
from utt_deploy.training.stills import is_trackable

# An outline is used if its model is this sure of it, and it fills the labelled box this well.
MIN_SCORE, MIN_BOX_IOU = 0.75, 0.72

log = logging.getLogger(__name__)


def with_outlines(photos: Sequence[Photo], store: Path, device: torch.device) -> Iterator[Photo]:
    """Outlines are model-labelled once and kept in the file `store`, which survives a kill."""
    outliner = None
    with closing(sqlite3.connect(store, isolation_level=None)) as database:
        database.execute(
            "CREATE TABLE IF NOT EXISTS outlines (prompt TEXT PRIMARY KEY, found TEXT)"
        )
        stored = dict(database.execute("SELECT prompt, found FROM outlines"))
        for number, photo in enumerate(photos):
            labels = list(photo.labels)
            bare = [i for i, one in enumerate(labels) if one.outline is None and is_trackable(one)]
            xyxy = np.array([labels[index].xyxy for index in bare])
            prompt = dumps([photo.name, xyxy.round(2).tolist()])
            if bare and prompt not in stored:
                from utt_deploy.training.outliner import Outliner

                if outliner is None or number % 200 == 0:
                    log.info("outlining objects: photograph %d of %d", number + 1, len(photos))
                outliner = outliner or Outliner(device)
                stored[prompt] = dumps(outliner.outlines(photo.read()[..., ::-1], xyxy))
                database.execute("INSERT INTO outlines VALUES (?, ?)", (prompt, stored[prompt]))
            for index, found in zip(bare, loads(stored.get(prompt, "[]")), strict=True):
                labels[index] = _outlined(labels[index], found)
            yield replace(photo, labels=labels)


def _outlined(label: Label, found: dict) -> Label:
    points = np.array(found["points"], float)
    if found["score"] < MIN_SCORE or len(points) < 3:
        return label
    hull = np.concatenate([points.min(0), points.max(0)])
    if boxes.iou(hull[None], label.xyxy[None]) < MIN_BOX_IOU:
        return label
    # The labelled box is the better guide to the object's extent.
    scale = (label.xyxy[2:] - label.xyxy[:2]) / (hull[2:] - hull[:2])
    return label._replace(outline=label.xyxy[:2] + (points - hull[:2]) * scale)
