import functools

import numpy as np
import pytest

import smpl_jax
from tests.export.recordings import Actor, write_results


@pytest.fixture(scope="module", autouse=True)
def bodies_read_once():
    """Reading the body's file is most of a small export's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(smpl_jax, "load", functools.cache(smpl_jax.load))
        yield


@pytest.fixture(scope="session")
def actors(open_body):
    return [Actor(open_body, seed) for seed in range(4)]


@pytest.fixture(scope="session")
def footage(tmp_path_factory, open_body, actors):
    """A photo of track 0, and two videos.

    clip.mp4 has an uneven rate. Its track 1 has a short gap; its track 2 comes late, goes for long, and leaves early.
    """
    uneven = (np.arange(100) + np.random.default_rng(0).uniform(-0.3, 0.3, 100) * (np.arange(100) % 11 > 0)) / 25
    rounded = (np.arange(8) * 1001 / 30000).round(3)
    seen = {1: np.r_[:10, 18:100], 2: np.r_[11:23, 77:89]}
    parts = [actors[0].rows("a.jpg", 0, [0], [0.0])]
    parts += [actors[track].rows("clip.mp4", track, frames, uneven[frames]) for track, frames in seen.items()]
    parts += [actors[3].rows("ntsc.mkv", 3, range(8), np.arange(8) * 1001 / 30000)]
    clocks = {"a.jpg": [None], "empty.jpg": [None], "clip.mp4": uneven, "ntsc.mkv": rounded}
    clips = {"clip.mp4": {"frame_rate": 25.0}, "ntsc.mkv": {"frame_rate": 30000 / 1001}}
    return write_results(tmp_path_factory.mktemp("footage") / "results.npz", open_body, parts, clocks, clips=clips)
