"""Times the scene generator and overlays: python benchmarks/scenes.py"""

import time

import numpy as np

import smpl_jax
from hmr_core import Camera
from hmr_core.data.synthetic import SyntheticScenes
from hmr_core.prefetch import core_count, prefetch
from hmr_core.render.rasteriser import rasterise

COUNT = 400


def scenes_per_second(scenes: SyntheticScenes, indices: list[int]) -> float:
    runs = [indices[start : start + 16] for start in range(0, len(indices), 16)]
    started = time.perf_counter()
    for _ in prefetch(lambda run: [scenes[index] for index in run], runs, threads=core_count()):
        pass
    return len(indices) / (time.perf_counter() - started)


def overlay_milliseconds(body: smpl_jax.BodyModel) -> float:
    """Twenty people of about 400 pixels in a 1080p frame."""
    rng = np.random.default_rng(0)
    meshes = np.asarray(
        body(global_orient=np.array([np.pi, 0, 0]), transl=rng.uniform((-3, -1, 5), (3, 1, 8), (20, 3))).vertices
    )
    camera, image, times = Camera.from_focal(1500, (1920, 1080)), np.zeros((1080, 1920, 3), np.uint8), []
    for _ in range(5):
        started = time.perf_counter()
        rasterise(meshes, body.faces, camera).paint(image, np.full(3, 200), np.array([0, 0, -1.0]))
        times.append(time.perf_counter() - started)
    return 1000 * min(times)


def main() -> None:
    body = smpl_jax.load("open")
    print("| Level | Size | Scenes a second, in order | In random order |\n| --- | --- | --- | --- |")
    for level, size in (("easy", (256, 256)), ("full", (256, 256)), ("full", (832, 512))):
        scenes = SyntheticScenes(body, level, size=size)
        scenes[10**6]  # compiles
        scattered = np.random.default_rng(0).integers(10**9, size=COUNT).tolist()
        rates = (scenes_per_second(scenes, indices) for indices in (list(range(COUNT)), scattered))
        print(f"| {level} | {size[0]}x{size[1]} | " + " | ".join(f"{rate:.0f}" for rate in rates) + " |")
    print(f"\nAn overlay of 20 people at 1080p: {overlay_milliseconds(body):.0f} ms")


if __name__ == "__main__":
    main()
