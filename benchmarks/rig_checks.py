"""How often the rig checks catch a seeded mistake, and how often they blame a sound rig.

python benchmarks/rig_checks.py ../shared/data/mocap [--sound 300] [--seeded 20]
"""

import argparse
import itertools
import tarfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from rig_cases import CLIP_LENGTH, MISTAKES, Case, draw_case
from scipy.spatial.transform import Rotation

import smpl_jax
from hmr_core.capture.checks import Diagnosis, check_rig
from smpl_jax.errors import InputError
from smpl_jax.motion.bvh import parse_bvh, retarget

COUNTS = (2, 3, 4, 2, 3, 4, 6, 8, 2, 3, 4, 2, 3, 4, 5, 12, 2, 3, 4, 31)


def read_clips(folder: Path) -> np.ndarray:
    """Returns the COCO keypoints of the middle of every third CMU clip that is long enough, on random shapes."""
    poses = []
    with tarfile.open(folder / "cmu.tar.xz") as archive:
        for member in itertools.islice(archive, 1, None, 3):
            try:
                clip = retarget(parse_bvh(archive.extractfile(member).read().decode("latin-1"), member.name))
            except InputError:  # it has no T pose
                continue
            if (spare := len(clip) - CLIP_LENGTH) >= 0:
                poses.append(clip[spare // 2 :][:CLIP_LENGTH])
    rotvecs = Rotation.from_matrix(np.reshape(poses, (-1, 3, 3))).as_rotvec().reshape(len(poses), CLIP_LENGTH, 24, 3)
    betas = np.random.default_rng(0).normal(size=(len(poses), 1, 10))
    model = smpl_jax.load("open").keypoint_model("coco")
    return np.asarray(model(betas=betas, global_orient=rotvecs[:, :, 0], body_pose=rotvecs[:, :, 1:]).vertices, float)


def cases(clips: Sequence[np.ndarray], seed: int, count: int) -> Iterator[Case]:
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        people, noise = rng.choice([1, 1, 2, 3]), rng.uniform(0.005, 0.025)
        yield draw_case(rng, clips, COUNTS[index % len(COUNTS)], people=people, noise=noise)


def alarms(found: Sequence[Diagnosis]) -> str:
    """Counts errors and warnings. Some rigs' views are truly near parallel, so that warning is left out."""
    warned = sum(any(f.kind != "parallel" for f in each.findings) and not each.errors for each in found)
    return f"{sum(bool(each.errors) for each in found)} with an error and {warned} with a warning, of {len(found)}"


def seeded_row(clips: Sequence[np.ndarray], seed: int, label: str, count: int) -> str:
    seeder, affected, kind = MISTAKES[label]
    outcomes: dict[bool, list[tuple[bool, bool]]] = {False: [], True: []}
    blind = []
    for case in cases(clips, seed, count):
        names = list(case.cameras)[:affected]
        case = seeder(case, names)
        errors, pair = check_rig(case.cameras, detections=case.detections()).errors, len(case.cameras) == 2
        blamed = set(case.cameras if pair else names)
        outcomes[pair].append((bool(errors), [(e.kind, set(e.cameras)) for e in errors] == [(kind, blamed)]))
        blind.append(bool(check_rig(case.cameras).errors))
    columns = [*zip(*outcomes[False], strict=True), *zip(*outcomes[True], strict=True), blind]
    return f"| {label} | {' | '.join(f'{sum(column)}/{len(column)}' for column in columns)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mocap", type=Path, help="the folder that holds cmu.tar.xz")
    parser.add_argument("--sound", type=int, default=300, help="rigs without a mistake")
    parser.add_argument("--seeded", type=int, default=20, help="rigs for each mistake")
    parser.add_argument("--rows", type=int, nargs="*", default=range(len(MISTAKES)), help="which mistakes")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    clips = list(read_clips(args.mocap))

    seen, blind, seconds = [], [], {}
    for case in cases(clips, args.seed, args.sound):
        detections, start = case.detections(), time.process_time()
        seen.append(check_rig(case.cameras, detections=detections))
        seconds.setdefault(len(case.cameras), []).append(time.process_time() - start)
        blind.append(check_rig(case.cameras))
    print(f"Sound rigs, from {len(clips)} clips: {alarms(seen)}. Without detections: {alarms(blind)}.")
    print("CPU seconds by cameras:", {count: round(float(np.median(times)), 2) for count, times in seconds.items()})
    print("| Mistake | 3 or more: error | named | 2: error | named | No detections: error |")
    for row in args.rows:
        print(seeded_row(clips, args.seed + 1 + row, list(MISTAKES)[row], args.seeded), flush=True)


if __name__ == "__main__":
    main()
