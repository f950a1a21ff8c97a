"""Makes a body wave, then writes one frame as a mesh and all of them as a motion file.

python examples/pose_and_export.py [SMPL_NEUTRAL.pkl]
"""

import sys
from pathlib import Path

import numpy as np

import smpl_jax
from smpl_jax.motion import Motion, write_smpl
from smpl_jax.skeletons import COCO, SMPL

FPS = 30

body = smpl_jax.load(sys.argv[1] if len(sys.argv) > 1 else "open")

# One axis-angle per joint and frame. At rest the body faces +z in a T pose, with +y up.
seconds = np.arange(2 * FPS) / FPS
pose = np.zeros((len(seconds), len(SMPL), 3))
pose[:, SMPL.index("right_shoulder"), 2] = 1.2
pose[:, SMPL.index("left_elbow"), 2] = 1.3 + 0.4 * np.sin(2 * np.pi * seconds)

# One shape goes with every frame, because leading axes broadcast.
params = {"betas": np.array([1.0, -0.5]), "global_orient": pose[:, 0], "body_pose": pose[:, 1:]}
output = body(**params)
wrist = body.keypoints(output, "coco")[:, COCO.index("left_wrist")]
print(f"The left wrist sweeps {np.ptp(wrist[:, 0]):.2f} m.")

out = Path("out")
out.mkdir(exist_ok=True)
smpl_jax.to_trimesh(output.vertices[0], body.faces).export(out / "wave.glb")
write_smpl(out / "wave.smpl", Motion.from_params(body, params, FPS))
print(f"Wrote wave.glb and wave.smpl to {out}/.")
