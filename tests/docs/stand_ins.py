"""Writes whatever a command reads and its page has not made, under the name that the page gives it.

An input is known by the option or setting that names it, so a page may call its files what it likes.
"""

import functools
import shutil
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import PIL.Image

import bmp_jax
import smpl_jax
from hmr_cli.config_files import read_config
from hmr_cli.main import main
from hmr_cli.methods import build_task, typed_config
from hmr_core.data.datasets import NAMES, open_dataset
from hmr_core.io.images import is_image, write_image
from hmr_core.io.video import is_video
from hmr_core.scene import SceneKey
from hmr_core.weights import FILE_NAME, STARTER, Weights
from smpl_jax.motion import Motion, write_amass
from smpl_jax.skeletons import COCO
from tests.bodies import write_stand_in_smpl
from tests.capture.clips import Oracle, picture, write_clip
from tests.capture.test_predict import write_calibration, write_keypoints
from tests.cli.test_end_to_end import TINY as TINY_BMP
from tests.cli.test_end_to_end import flags
from tests.datasets.layouts import h36m, mpi, panoptic, photos, pw3d
from tests.datasets.layouts.stage import Stage, save_video
from tests.lmt.test_end_to_end import TINY as TINY_LMT

_CAMERAS, _FRAMES = ["cam01", "cam02", "cam03", "cam04"], range(6)


def shrunk(config, overrides=()):
    """Returns the page's overrides, between those that make a network tiny and a run two steps long."""
    values = read_config(config, overrides)
    train, tiny = values["train"], {"bmp": TINY_BMP, "lmt": TINY_LMT}.get(values["method"], {})
    if "'pretrained': 'facebook" in str(values):  # the layers on a frozen transformer are made for its size
        tiny = {}
    short = {"steps": 2, "batch_size": 2 * train["accumulate"], "validate_every": min(train["validate_every"], 2)}
    short |= {"validation.scenes": 2, "loader_processes": 0}
    return [*flags(tiny), *overrides, *flags({f"train.{key}": value for key, value in short.items()})]


def absent(name):
    return bool(name) and str(name) not in ("open", STARTER) and not Path(name).exists()


class StandIns:
    """Writes into the working directory. `store` keeps what is slow to make, for the other pages."""

    def __init__(self, store):
        self._store = store

    def provide(self, args):
        """Writes the inputs of a parsed command."""
        given, dataset = vars(args), getattr(args, "dataset", None) or getattr(args, "benchmark", None)
        method = "lmt" if given.get("calibration") else "bmp"
        if given.get("config"):
            self._for_config(args.config, args.overrides, args.command == "train")
        if given.get("calibration"):
            self._take(Path(given.get("take") or args.inputs[0]), args.calibration, args.keypoints)
        elif args.command == "check":
            dataset = str(args.take)
        if dataset in NAMES and not given.get("data"):
            self._dataset(dataset, videos=args.command == "extract")
        for path in filter(absent, given.get("inputs", ())):
            self._footage(path)
        for name in filter(absent, [given.get("weights"), given.get("single_view"), *given.get("runs", ())]):
            own = "bmp" if name == given.get("single_view") else "lmt" if "lmt" in name else method
            if name.endswith(".npz"):
                self._predictions(Path(name), dataset)
            else:
                self._weights(name, f"{own}:demo", licensed=dataset in NAMES or bool(given.get("config")))
        if absent(source := given.get("results") or given.get("input")):
            self._results(Path(source)) if str(source).endswith(".npz") else self._weights(source, "bmp:demo")
        if absent(given.get("body")):
            shutil.copy(self._smpl, args.body)
        if absent(given.get("backgrounds")):
            self._photos(args.backgrounds)
        if absent(given.get("data")):
            self.annotations(args.data)

    def annotations(self, path):
        """Writes a COCO keypoint file, with its photos beside it."""
        made = self._store / "photos"
        if not made.exists():
            assert main(["synth", "--out", str(made), "--scenes", "2", "--level", "easy"]) == 0
        shutil.copytree(made / "images", Path(path).parent / "images", dirs_exist_ok=True)
        shutil.copy(made / "annotations.json", path)

    def _for_config(self, config, overrides, trains):
        values = read_config(config, overrides)
        if values["method"] == "prior":
            if absent(values["data"]):
                rotvecs = np.random.default_rng(0).normal(0, 0.2, (20, 52, 3))
                write_amass(Path(values["data"], "anna", "walk_poses.npz"), Motion(rotvecs, np.zeros((20, 3)), fps=10))
            return
        data, objects = values["data"], values.get("occlusion", {}).get("objects")
        if values["body"]["licensed"]:
            self._licensed_files()
        if absent(data["synthetic"]["backgrounds"]):
            self._photos(
                Path(data["synthetic"]["backgrounds"], "backgrounds" * (data["synthetic"]["level"] == "lifelike"))
            )
        if absent(data["coco"]["annotations"]):
            self.annotations(data["coco"]["annotations"])
        for name in typed_config(values).data.datasets().keys() - ["coco"] * bool(data["coco"]["annotations"]):
            self._dataset(name, fitted=data[name].get("bodies") == "fitted")
        if absent(objects):
            Path(objects).mkdir(parents=True)
            PIL.Image.fromarray(np.pad(np.full((20, 20, 4), 255, np.uint8), [(2,), (2,), (0,)])).save(
                f"{objects}/a.png"
            )
        if absent(mosh := values.get("real_bodies")):
            Path(mosh).mkdir(parents=True)
            np.savez(Path(mosh, "mosh_annot.npz"), pose=np.zeros((5, 72)), shape=np.zeros((5, 10)))
        if trains:
            self._earlier_stages(config, overrides, values)

    def _earlier_stages(self, config, overrides, values):
        licensed = values["body"]["licensed"]
        for name in filter(absent, np.ravel(values["start_from"]).tolist()):
            self._weights(name, "lmt:paper_pelvis" if values["method"] == "lmt" else "bmp:demo", licensed)
        source, depths = values.get("single_view", {}).get("source", ""), values.get("pseudo_depth")
        if absent(source) and not source.endswith(".npz"):
            self._weights(source, "bmp:demo", licensed)
        for name in filter(absent, (source, depths)):
            self._weights(labeller := f"labeller_{licensed}", "bmp:demo", licensed)
            options = ["--depths"] * (name == depths) + ["--threshold", "0", "--out", name]
            assert main(["label", labeller, *options, "--config", config, *overrides]) == 0

    @functools.cached_property
    def _smpl(self):
        model = write_stand_in_smpl(self._store / "licensed")
        for gender in ("MALE", "FEMALE"):
            shutil.copy(model, model.with_name(f"SMPL_{gender}.pkl"))
        smpl_jax.fitting.VPoser.shipped().save(model.with_name("vposer.npz"))
        model.with_name("locations.toml").write_text('[files]\nvposer = "vposer.npz"\n')
        return model

    def _licensed_files(self):
        if not Path("data", self._smpl.name).exists():
            shutil.copytree(self._smpl.parent, "data", dirs_exist_ok=True)

    def _dataset(self, name, videos=False, fitted=False):
        self._licensed_files()
        made = self._store / "datasets" / f"{name}{'-videos' * videos}"
        if not made.exists():
            _DATASETS[name](made, smpl_jax.load(self._smpl), videos)
        if not Path("data", name).exists():
            shutil.copytree(made, Path("data", name))
        if fitted:
            assert main(["fit", name, "--overwrite", "--batch", "8"]) == 0

    def _weights(self, name, config, licensed=False):
        """Writes a tiny network as it is before training."""
        made = self._store / f"{config.replace(':', '_')}_{licensed}.safetensors"
        if licensed:
            self._licensed_files()
        if not made.exists():
            files = {"model": "SMPL_NEUTRAL.pkl", "h36m_regressor": "J_regressor_h36m.npy"}
            settings = {f"body.{key}": f"data/{file}" if licensed else "" for key, file in files.items()}
            settings |= {"body.licensed": False, "data.h36m.weight": 0, "data.synthetic.weight": 1, "start_from": ""}
            settings |= {} if licensed else {"body.model": "open"}
            task = build_task(typed_config(read_config(config, shrunk(config, flags(settings)))))
            Weights(jax.jit(task.init)(jax.random.key(0)), task.provenance, 0).save(made)
        target = Path(name) if Path(name).suffix else Path(name, FILE_NAME)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(made, target)

    def _footage(self, path):
        if is_image(path):
            write_image(path, picture(0))
        elif is_video(path):
            write_clip(path, len(_FRAMES))
        else:
            self._photos(path)

    def _photos(self, folder):
        for frame in _FRAMES:
            write_image(folder / f"{frame}.jpg", picture(frame))

    def _take(self, folder, calibration, keypoints):
        stage = Stage(smpl_jax.load("open"))
        rig = [stage.camera(90 * view, [[300, 0, 119.5], [0, 300, 119.5], [0, 0, 1]], (240, 240)) for view in range(4)]
        cameras = dict(zip(_CAMERAS, rig, strict=True))
        scenes = [stage.film(SceneKey("take"), [stage.person(0, frame)], cameras) for frame in _FRAMES]
        for view, name in enumerate(_CAMERAS if absent(folder) else ()):
            save_video(folder / f"{name}.mp4", rig[view].size, (scene.views[view].load() for scene in scenes))
        if absent(calibration):
            write_calibration(calibration, rig, _CAMERAS)
        if absent(keypoints):
            seen = [[each.keypoints.as_skeleton(COCO).points for each in scene.people[0].sightings] for scene in scenes]
            write_keypoints(keypoints, _FRAMES, np.insert(seen, 2, 0.9, axis=-1)[:, :, None], _CAMERAS)

    def _results(self, path):
        with mock.patch.object(bmp_jax, "load", lambda *_, **__: Oracle()):
            clip = write_clip(self._store / "clip.avi", len(_FRAMES))
            assert main(["predict", str(clip), "--no-overlays", "--out", str(path.parent)]) == 0
        (path.parent / "results.npz").rename(path)

    def _predictions(self, path, dataset):
        """Writes another system's guesses at the first person of each image."""
        views = [(scene, scene.views[0]) for scene in open_dataset(dataset, "test")]
        joints = np.random.default_rng(0).normal(0, 0.1, (len(views), 69))
        pixels = [scene.people[0].sightings[0].keypoints.as_skeleton(COCO).points for scene, _ in views]
        blank = {"betas": np.zeros((len(views), 10)), "global_orient": np.tile([np.pi, 0, 0], (len(views), 1))}
        np.savez(path, source=[view.source for _, view in views], body_pose=joints, keypoints2d=pixels, **blank)


def _h36m(root, body, videos):
    written = h36m.write_h36m(root, body, h36m.TRAIN + h36m.TEST, frames=1, videos=videos)
    h36m.write_mosh(root / "mosh", written)


def _3dhp(root, body, videos):
    subjects = [f"S{number}" for number in range(1, 9)]
    mpi.write_3dhp(root, body, subjects, cameras=(0, 1, 2, 4, 5, 6, 7, 8), frames=1, videos=videos)


def _coco(root, body, _):
    for part in ("train2014", "train2017", "val2017"):
        photos.write_coco(root, body, part)


_DATASETS = {
    "h36m": _h36m,
    "3dhp": _3dhp,
    "coco": _coco,
    "panoptic": lambda root, body, videos: panoptic.write_panoptic(root, body, labelled=(10,), stride=5, videos=videos),
    "3dpw": lambda root, body, _: pw3d.write_3dpw(root, body, frames=1),
    "mupots": lambda root, body, _: mpi.write_mupots(root, body, frames=1),
    "muco": lambda root, body, _: mpi.write_muco(root, body),
    "mpii": lambda root, body, _: photos.write_mpii(root, body),
    "lsp": lambda root, body, _: photos.write_lsp(root, body),
    "lspet": lambda root, body, _: photos.write_lspet(root, body),
    "posetrack": lambda root, body, _: photos.write_posetrack(root, body),
}
