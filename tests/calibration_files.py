"""One rig, written as each tool writes it. Nothing here comes from the product."""

import json

import cv2
import numpy as np


def make_rig(names=("cam01", "cam02", "cam03")):
    """Cameras in metres, of different sizes, some 3 m from the origin."""
    rng = np.random.default_rng(4)
    return {
        name: {
            "size": (640 + 32 * index, 480),
            "K": np.array([[600.5 + index, 0, 322.25], [0, 601.75, 236.5 - index], [0, 0, 1]]),
            "dist": np.append(rng.normal(0, (0.1, 0.03, 0.002, 0.002)).round(6), 0),
            "rvec": rng.normal(0, 1, 3).round(6),
            "t": rng.normal((0, 0.8, 3), 0.3).round(6),
        }
        for index, name in enumerate(names)
    }


def matrix_of(camera):
    return cv2.Rodrigues(camera["rvec"])[0]


def opencv_entries(rig):
    return [
        {"name": name, "width": c["size"][0], "height": c["size"][1], "K": c["K"], "R": matrix_of(c)}
        | {"t": c["t"], "dist": c["dist"]}
        for name, c in rig.items()
    ]


def write_json(path, content):
    path.write_text(json.dumps(content, default=np.ndarray.tolist, indent=1))
    return path


def write_opencv(folder, rig):
    return write_json(folder / "cameras.json", {"convention": "OpenCV", "fps": 60, "cameras": opencv_entries(rig)})


def write_panoptic(folder, rig):
    cameras = [
        {"name": name, "type": "hd", "resolution": c["size"], "panel": 0, "node": node, "K": c["K"]}
        | {"distCoef": c["dist"], "R": matrix_of(c), "t": 100 * c["t"][:, None]}
        for node, (name, c) in enumerate(rig.items())
    ]
    return write_json(folder / "calibration_pose1.json", {"calibDataSource": "calib_norm", "cameras": cameras})


def _table(title, name, camera, size, coefficients, scale):
    return (
        f'[{title}]\nname = "{name}"\nsize = {size}\nmatrix = {camera["K"].tolist()}\n'
        f"distortions = {camera['dist'][:coefficients].tolist()}\nrotation = {camera['rvec'].tolist()}\n"
        f"translation = {(scale * camera['t']).tolist()}\n"
    )


def write_pose2sim(folder, rig):
    tables = [_table(n, n, c, list(map(float, c["size"])), 4, 1) + "fisheye = false\n" for n, c in rig.items()]
    (folder / "Calib.toml").write_text("\n".join([*tables, "[metadata]\nadjusted = false\nerror = 0.0\n"]))
    return folder / "Calib.toml"


def write_anipose(folder, rig, scale=1000, extra="", metadata="adjusted = true\nerror = 0.4\n"):
    tables = [_table(f"cam_{i}", n, c, list(c["size"]), 5, scale) + extra for i, (n, c) in enumerate(rig.items())]
    (folder / "calibration.toml").write_text("\n".join([*sorted(tables), f"[metadata]\n{metadata}"]))
    return folder / "calibration.toml"


def write_freemocap(folder, rig):
    extra = "world_orientation = [[1.0, 0, 0], [0, 1.0, 0], [0, 0, 1.0]]\nworld_position = [0.0, 0.0, 0.0]\n"
    return write_anipose(folder, rig, 1000, extra, "charuco_square_size = 58.0\n")


def write_easymocap(folder, rig, sizes=True, quote='"'):
    def block(key, value):
        rows, cols = value.shape
        data = ", ".join(f"{number:.6f}" for number in value.flat)
        return [f"{key}: !!opencv-matrix", f"  rows: {rows}", f"  cols: {cols}", "  dt: d", f"  data: [{data}]"]

    head = ["%YAML:1.0", "---", "names:", *(f"  - {quote}{name}{quote}" for name in (*rig, "none"))]
    inner, outer = list(head), list(head)
    for name, c in rig.items():
        inner += block(f"K_{name}", c["K"]) + block(f"dist_{name}", c["dist"][None])
        inner += [f"H_{name}: {c['size'][1]}", f"W_{name}: {c['size'][0]}"] * sizes
        outer += block(f"R_{name}", c["rvec"][:, None]) + block(f"Rot_{name}", matrix_of(c))
        outer += block(f"T_{name}", c["t"][:, None])
    for file, lines in (("intri.yml", inner), ("extri.yml", outer)):
        (folder / file).write_bytes("".join(f"{line}\r\n" for line in lines).encode())
    return folder


WRITERS = {
    "OpenCV JSON": write_opencv,
    "Panoptic": write_panoptic,
    "Pose2Sim": write_pose2sim,
    "Anipose": write_anipose,
    "FreeMoCap": write_freemocap,
    "EasyMocap": write_easymocap,
}
