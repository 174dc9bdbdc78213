"""A synthetic video with known boxes: textured patches that glide over a soft background."""

import cv2
import numpy as np

from utt_deploy import Frame, Tracker, Tracks, boxes, open_outputs

WIDTH, HEIGHT, FRAMES = 320, 240, 30
# x, y, width, height, and pixels a frame
PATHS = np.array([[30, 30, 40, 50, 3, 1], [240, 150, 50, 40, -3, 0]])


def texture(seed, width, height, cells=5):
    blots = np.random.default_rng(seed).integers(0, 256, (cells, cells, 3), np.uint8)
    return cv2.resize(blots, (int(width), int(height)), interpolation=cv2.INTER_NEAREST)


def truth(number, paths=PATHS):
    xywh = paths[:, :4].copy()
    xywh[:, :2] += number * paths[:, 4:]
    return boxes.xywh_to_xyxy(xywh)


def picture(number, paths=PATHS, hidden=(), size=(WIDTH, HEIGHT)):
    margin = 200
    width, height = size[0] + 2 * margin, size[1] + 2 * margin
    image = cv2.blur(texture(1000, width, height, 12) // 4 + 90, (31, 31))
    for index, (left, top, right, bottom) in enumerate(truth(number, paths) + margin):
        if index not in hidden:
            image[top:bottom, left:right] = texture(index, right - left, bottom - top)
    return image[margin:-margin, margin:-margin].copy()


def unified_run(model):
    """The boxes of one picked object, which is hidden for a while, and of three detected ones."""
    paths = np.array([*PATHS, [110, 170, 40, 44, 1, 0], [155, 170, 40, 44, 1, 0]])
    tracker = Tracker(model, detector=None)
    tracker.add_target(picture(0, paths), xyxy=truth(0)[0])
    return [
        tracker.update(
            picture(number, paths, hidden=[0] * (3 < number < 8)),
            detections=None if number % 4 else truth(number, paths)[1:],
        ).xyxy
        for number in range(12)
    ]


def no_tracks():
    empty = np.zeros(0)
    return Tracks(empty, np.zeros((0, 4)), empty, empty, empty, empty)


def write_video(path, images, times=None):
    with open_outputs([path], fps=25) as write:
        for number, image in enumerate(images):
            write(Frame(number, times[number] if times else number / 25, image), no_tracks())


def det_rows():
    """The truth as 1-based MOTChallenge rows."""
    return [
        [number + 1, -1, x1 + 1.5, y1 + 1, x2 - x1, y2 - y1, 0.9]
        for number in range(FRAMES)
        for x1, y1, x2, y2 in truth(number).tolist()
    ]


def overlaps(xyxy, expected):
    return boxes.iou(np.reshape(xyxy, (-1, 4)), np.reshape(expected, (-1, 4))).diagonal()
