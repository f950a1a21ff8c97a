import dataclasses

import numpy as np
import pytest

import smpl_jax
from hmr_core import load_results
from hmr_core.capture.fitters import selected, with_meshes
from hmr_core.export.refit import refit
from smpl_jax.motion import read_smpl
from tests.export.foreign import write_foreign_body
from tests.export.recordings import CAMERA, export, furthest


@pytest.fixture(scope="module")
def foreign(tmp_path_factory):
    path = tmp_path_factory.mktemp("foreign") / "body.npz"
    order = write_foreign_body(path)
    return path, smpl_jax.load(path), order


@pytest.fixture(scope="module")
def people(footage, open_body):
    return with_meshes(open_body, selected(load_results(footage)[0], [0, 1, 30, 60, 95, 110, 120]))


def test_a_refitted_body_lies_on_the_same_flesh(people, open_body, foreign):
    _, body, order = foreign
    moved = refit(people, open_body, body)
    errors = np.linalg.norm(moved.vertices - people.vertices[:, order], axis=-1).mean(1)
    assert errors.max() < 0.012  # Matching the joints by name leaves twice that.
    assert (errors / 2 < moved.residual).all() and (moved.residual < 1.2 * errors).all()
    assert furthest(moved.vertices, with_meshes(body, moved).vertices) < 1e-5
    assert furthest(moved.keypoints3d, people.keypoints3d) < 0.025
    assert furthest(moved.keypoints2d, CAMERA.project(moved.keypoints3d)) < 1e-3
    assert (moved.betas[1:4] == moved.betas[1]).all() and (moved.betas[0] != moved.betas[1]).all()


def test_a_row_does_not_depend_on_the_others_or_on_the_origin(people, open_body, foreign):
    whole = refit(people, open_body, foreign[1])
    far = dataclasses.replace(people, transl=people.transl + 5e6, vertices=None)
    far = dataclasses.replace(far, body_pose=np.where(np.arange(7)[:, None] == 2, np.nan, far.body_pose))
    part = refit(selected(far, [4, 2]), open_body, foreign[1])
    assert furthest(part.keypoints3d[0] - 5e6, whole.keypoints3d[4]) < 1e-5
    assert part.vertices is None and np.isnan(part.residual[1]) and np.isnan(part.keypoints3d[1]).all()
    assert refit(selected(people, np.arange(0)), open_body, foreign[1]).vertices.shape == (0, 6890, 3)


def test_the_command_refits_and_prints_the_residual(footage, actors, foreign, tmp_path, capsys):
    path, body, order = foreign
    assert export(footage, "smpl", tmp_path / "a.smpl", "--track", 3, "--body", path) == 0
    assert "Refitted 8 bodies" in (said := capsys.readouterr().out) and "mm on average" in said
    motion = read_smpl(tmp_path / "a.smpl")
    pose = {"global_orient": motion.rotvecs[0, 0], "body_pose": motion.rotvecs[0, 1:].ravel()}
    vertices = body(betas=motion.betas, transl=motion.transl[0], **pose).vertices
    assert np.linalg.norm(vertices - actors[3].at([0.0])[1][0, order], axis=-1).mean() < 0.012
