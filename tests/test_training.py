import json
import tarfile
from pathlib import Path

import cv2
import pytest
import scene
import torch

from utt_deploy.model.checkpoint import load_model
from utt_deploy.training import loop


@pytest.fixture
def stills(in_scratch_folder):
    coco = {"images": [], "annotations": []}
    with tarfile.open("photos.tar", "w") as archive:
        for number in range(3):
            cv2.imwrite(f"{number}.jpg", scene.picture(number))
            archive.add(f"{number}.jpg")
            coco["images"].append({"id": number, "file_name": f"{number}.jpg"})
            for x1, y1, x2, y2 in scene.truth(number).tolist():
                label = {"image_id": number, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
                outline = {"segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]]} if number else {}
                coco["annotations"].append(label | outline)
    Path("annotations.json").write_text(json.dumps(coco))
    return Path()


def test_a_killed_run_resumes_to_the_same_weights(stills, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_EVERY", 2)
    monkeypatch.setattr(loop, "CLIPS_PER_BATCH", 3)
    whole = load_model(loop.train(stills, Path("whole"), steps=4, pretrained=False))
    assert whole.transformer.iterations[0].deltas.weight.any()

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop.log, "info", lambda _, step, __: 1 / (step - 4))
        loop.train(stills, Path("killed"), steps=4, pretrained=False)
    resumed = load_model(loop.train(stills, Path("killed"), steps=4, pretrained=False))
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
