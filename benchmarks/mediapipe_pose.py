"""Runs MediaPipe Pose on the photos of a COCO file, for `benchmarks.starter`. It finds one person in each.

It needs an environment of its own, since mediapipe==0.10.14 needs an older NumPy and protobuf than JAX does:
OTHER/bin/python benchmarks/mediapipe_pose.py people/restricted.json mediapipe.npz
"""

import json
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from mediapipe.python.solutions.pose import Pose

COCO = [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]


def main(labels: Path, out: Path) -> None:
    sources, scores, keypoints, seconds = [], [], [], []
    with Pose(static_image_mode=True, model_complexity=1) as pose:
        for photo in json.loads(labels.read_text())["images"]:
            image = cv2.cvtColor(cv2.imread(str(labels.parent / photo["file_name"])), cv2.COLOR_BGR2RGB)
            start = time.perf_counter()
            found = pose.process(image).pose_landmarks
            seconds.append(time.perf_counter() - start)
            if found:
                points = np.array([(point.x, point.y, point.visibility) for point in found.landmark])[COCO]
                sources.append(photo["file_name"])
                scores.append(points[:, 2].mean())
                keypoints.append(points[:, :2] * image.shape[1::-1] - 0.5)
    np.savez(out, source=sources, score=scores, keypoints2d=keypoints, seconds=np.mean(seconds[1:]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
