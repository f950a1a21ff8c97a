"""Times the datasets' index on generated label files of the real sizes: python benchmarks/datasets.py

Each opening runs in a process of its own, whose peak memory includes Python and the imports.
"""

import concurrent.futures
import json
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np

from hmr_core.data.datasets import Locations, open_dataset, reader_of
from hmr_core.data.datasets.h36m_clips import CAMERAS, CLIPS, SUBJECTS

FRAMES, PEOPLE, PHOTOS = 390_000, 260_000, 118_000
DRAWS = 200


def write_h36m(root: Path, share: float) -> None:
    """Learnable Triangulation's labels: four views of each frame."""
    count, subjects, rng = int(FRAMES * share), SUBJECTS["train"], np.random.default_rng(0)
    cameras = np.zeros(
        (len(subjects), 4), [("R", "f4", (3, 3)), ("t", "f4", (3, 1)), ("K", "f4", (3, 3)), ("dist", "f4", 5)]
    )
    cameras[:] = np.eye(3), [[0], [0], [5000]], [[1145, 0, 500], [0, 1145, 500], [0, 0, 1]], [-0.2, 0.24, 0, 0, 0]
    fields = [("subject_idx", "i1"), ("action_idx", "i1"), ("frame_idx", "i2"), ("keypoints", "f4", (17, 3))]
    table = np.zeros(count, [*fields, ("bbox_by_camera_tlbr", "i2", (4, 4))])
    table["frame_idx"], clip = np.divmod(np.arange(count), len(subjects) * len(CLIPS))
    table["subject_idx"], table["action_idx"] = np.divmod(clip, len(CLIPS))
    table["keypoints"], table["bbox_by_camera_tlbr"] = rng.uniform(-500, 500, (count, 17, 3)), (300, 300, 700, 700)
    names = {"subject_names": list(subjects), "camera_names": list(CAMERAS), "action_names": list(CLIPS)}
    (root / "extra").mkdir(parents=True)
    np.save(root / "extra/human36m-multiview-labels-GTbboxes.npy", names | {"cameras": cameras, "table": table})


def write_coco(root: Path, share: float) -> None:
    people, photos, rng = int(PEOPLE * share), int(PHOTOS * share), np.random.default_rng(0)
    images = [{"id": n, "file_name": f"{n:012d}.jpg", "width": 640, "height": 480} for n in range(photos)]
    shared = {"bbox": [10.5, 20.5, 200.25, 300.25], "area": 3e4, "category_id": 1, "segmentation": [[123.45] * 50]}
    keypoints = np.insert(rng.integers(0, 480, (people, 17, 2)), 2, 2, axis=2).reshape(people, -1).tolist()
    labels = [shared | {"image_id": n % photos, "keypoints": own} for n, own in enumerate(keypoints)]
    (root / "annotations").mkdir(parents=True)
    (root / "annotations/person_keypoints_train2017.json").write_text(
        json.dumps({"images": images, "annotations": labels})
    )


def peak_megabytes() -> float:
    """Linux's own count, because `getrusage` starts from the parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def opening(name: str, locations: Locations) -> str:
    reader_of(name)
    before, wall, cpu = peak_megabytes(), time.perf_counter(), time.process_time()
    dataset = open_dataset(name, "train", locations)
    assert dataset.subjects and dataset[len(dataset) // 2].people
    took = f"{time.perf_counter() - wall:.2f} s ({time.process_time() - cpu:.2f} s of CPU)"
    memory, cpu = f"{peak_megabytes():.0f} MB ({before:.0f} before)", time.process_time()
    for index in np.random.default_rng(0).integers(len(dataset), size=DRAWS):
        dataset[index]
    return f"{len(dataset)} scenes, {took}, {memory}, {(time.process_time() - cpu) / DRAWS * 1000:.2f} ms a scene"


def main() -> None:
    for name, write in (("h36m", write_h36m), ("coco", write_coco)):
        for share in (0.1, 1.0):
            with tempfile.TemporaryDirectory() as folder:
                locations = Locations(Path(folder), cache=Path(folder, "cache"))
                write(locations.root(name), share)
                for state in ("first", "cached"):
                    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                        print(f"{name}, {state}: {pool.submit(opening, name, locations).result()}", flush=True)
                print(
                    f"  on disk: {sum(path.stat().st_size for path in locations.cache.rglob('*.npy')) / 2**20:.0f} MB"
                )


if __name__ == "__main__":
    main()
