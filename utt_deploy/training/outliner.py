"""Model-labelled outlines for objects that a data set marks only with a box."""

import cv2
import numpy as np
import torch
import transformers

from utt_deploy.downloads import downloading
from utt_deploy.model.network import IMAGENET_MEAN, IMAGENET_STD

SEGMENTER = "facebook/sam2.1-hiera-tiny"
# A fifth of the pixels that it was trained on. Its attention windows fit this size exactly.
SIDE = 448
BOXES_PER_CALL = 64


class Outliner:
    def __init__(self, device: torch.device) -> None:
        transformers.logging.set_verbosity_error()
        with downloading(f"cannot download {SEGMENTER}"):
            config = transformers.Sam2Config.from_pretrained(SEGMENTER)
            config.prompt_encoder_config.image_size = SIDE
            vision = config.vision_config
            vision.backbone_config.image_size = [SIDE, SIDE]
            vision.backbone_feature_sizes = [[SIDE // step] * 2 for step in (4, 8, 16)]
            model = transformers.Sam2Model.from_pretrained(SEGMENTER, config=config)
        self.model = model.to(device)
        self.device = device

    @torch.inference_mode()
    def outlines(self, photo: np.ndarray, xyxy: np.ndarray) -> list[dict]:
        """For each box of an RGB photograph, its `points` and the model's `score` for them."""
        height, width = photo.shape[:2]
        pixels = (cv2.resize(photo, (SIDE, SIDE)) / 255 - IMAGENET_MEAN) / IMAGENET_STD
        embedding = self.model.get_image_embeddings(self._tensor(pixels).permute(2, 0, 1)[None])
        found = []
        for prompts in self._tensor(xyxy * SIDE / np.tile([width, height], 2)).split(
            BOXES_PER_CALL
        ):
            result = self.model(
                image_embeddings=embedding, input_boxes=prompts[None], multimask_output=False
            )
            scores = result.iou_scores.flatten().tolist()
            masks = result.pred_masks[0, :, 0].float().cpu().numpy()
            for logits, score in zip(masks, scores, strict=True):
                mask = cv2.resize(logits, (width, height)) > 0
                found.append({"points": _largest_contour(mask), "score": round(score, 2)})
        return found

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)


def _largest_contour(mask: np.ndarray) -> list[list[int]]:
    """Its corners, on the corners of pixels as boxes are."""
    corners = cv2.dilate(np.pad(mask.astype(np.uint8), (0, 1)), np.ones((2, 2), np.uint8))
    contours, _ = cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return []
    return cv2.approxPolyDP(max(contours, key=cv2.contourArea), 0.7, True)[:, 0].tolist()
