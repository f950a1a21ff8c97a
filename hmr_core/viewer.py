"""People and cameras in 3D in a browser, on viser. Only the frame that is shown is ever posed."""

import time
from typing import Any, NoReturn, Self

import numpy as np
import viser
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from hmr_core.capture.fitters import selected, with_meshes
from hmr_core.export.glb import field_of_view
from hmr_core.export.recording import Recording, Source
from hmr_core.render.overlay import track_colour
from smpl_jax import BodyModel
from smpl_jax.errors import InputError
from smpl_jax.skeletons import COCO

HOST = "127.0.0.1"
_TICK = 1 / 60
_ASSUMED_RATE = 30.0
_ANKLES, _ANKLE_HEIGHT = [COCO.index("left_ankle"), COCO.index("right_ankle")], 0.08
_FIELD_OF_VIEW = np.radians(45)
_SPEEDS = {"0.25x": 0.25, "0.5x": 0.5, "1x": 1.0, "2x": 2.0}


class _PrivateServer(viser.ViserServer):
    def request_share_url(self, verbose: bool = True) -> None:
        """Opens no tunnel, whatever a page asks for."""


class Viewer:
    """A server on the loopback address. Its controls take effect in `update`, so only one thread ever draws."""

    def __init__(self, recording: Recording, body: BodyModel, port: int = 8080) -> None:
        if not recording.sources:
            raise InputError(f"{recording.path} holds no frames, so there is nothing to show.")
        self._recording, self._body = recording, body
        self._sources = {source.name: source for source in recording.sources}
        self.server = _PrivateServer(HOST, port, label="hmr view", verbose=False)
        self.server.scene.set_up_direction("+y")
        self.server.initial_camera.fov = _FIELD_OF_VIEW

        gui: Any = self.server.gui  # mypy cannot see the setters of viser's handles
        gui.configure_theme(show_logo=False, show_share_button=False)
        first = next((source for source in recording.sources if len(source.rows)), recording.sources[0])
        self.source = gui.add_dropdown("Source", list(self._sources), initial_value=first.name)
        self.slider = gui.add_slider("Time", min=0, max=1, step=1, initial_value=0, marks=())
        self.playing = gui.add_checkbox("Play", False)
        self._speed = gui.add_dropdown("Speed", list(_SPEEDS), initial_value="1x")
        self._status = gui.add_text("Showing", "", disabled=True)

        self._scenery: list[Any] = []
        self._people: dict[int, tuple[Any, Any]] = {}
        self._times, self._duration = np.zeros(1), 0.0
        self._open(first)
        self.update()

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.server.get_port()}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.server.stop()

    def run(self) -> NoReturn:
        """Follows the controls until interrupted. Playback keeps to the clock, skipping frames if it must."""
        last = time.monotonic()
        while True:
            time.sleep(_TICK)
            elapsed, last = (now := time.monotonic()) - last, now
            self.update(elapsed)

    def update(self, elapsed: float = 0.0) -> None:
        """Draws what the controls ask for, `elapsed` seconds after the last call."""
        if self.source.value != self._source.name:
            self._open(self._sources[self.source.value])
        index = int(np.clip(self.slider.value, 0, len(self._times) - 1))
        if index != self._shown:
            self._clock = self._times[index]
        elif self.playing.value and self.server.get_clients():
            self._clock = (self._clock + elapsed * _SPEEDS[self._speed.value]) % self._duration
            index = int(np.searchsorted(self._times, self._clock, side="right")) - 1
            self.slider.value = index
        if index != self._shown:
            with self.server.atomic():
                self._draw(index)

    def _open(self, source: Source) -> None:
        self._source, self._shown, self._clock = source, -1, 0.0
        self._row_frames = self._recording.people.frame[source.rows]
        assumed = (source.frames - source.frames[0]) / _ASSUMED_RATE
        self._times = assumed if source.times is None else source.times
        self._duration = self._times[-1] + 1 / (source.rate or _ASSUMED_RATE)
        self.slider.value = int(np.searchsorted(source.frames, self._row_frames[0])) if len(source.rows) else 0
        self.slider.max = max(len(source.frames) - 1, 1)
        self.slider.visible = self.playing.visible = self._speed.visible = len(source.frames) > 1
        for handle in self._scenery:
            handle.remove()
        self._scenery = []
        self._set_scene(source)

    def _set_scene(self, source: Source) -> None:
        scene, stage = self.server.scene, self._recording.stage
        eyes = stage.place(np.reshape([camera.position for camera in source.cameras.values()], (-1, 3)))
        for number, ((name, camera), eye) in enumerate(zip(source.cameras.items(), eyes, strict=True)):
            turn = Rotation.from_matrix(stage.rotation @ camera.rotation.T).as_quat(scalar_first=True)
            frustum = scene.add_camera_frustum(
                f"/camera{number}", *field_of_view(camera), scale=0.25, thickness=0.012, wxyz=turn, position=eye
            )
            self._scenery += [frustum, scene.add_label(f"/camera{number}_name", _drawable(name, number), position=eye)]

        keypoints = stage.place(self._recording.people.keypoints3d[source.rows])
        seen = keypoints if len(keypoints) else np.zeros((1, len(COCO), 3))
        low, high = np.percentile(seen.reshape(-1, 3), [1, 99], axis=0)
        floor = np.percentile(seen[:, _ANKLES, 1].min(1), 5) - _ANKLE_HEIGHT
        centre, size = (low + high) / 2, 2 * np.ceil(np.abs(np.vstack([eyes, low]) - (low + high) / 2).max()) + 4
        place = centre[0].round(), floor, centre[2].round()
        self._scenery.append(scene.add_grid("/floor", size, size, plane="xz", position=place))

        position, target = _viewpoint(low, high, eyes)
        views: list[Any] = [client.camera for client in self.server.get_clients().values()]
        for view in (self.server.initial_camera, *views):
            view.position, view.look_at = position, target

    def _draw(self, index: int) -> None:
        source, scene = self._source, self.server.scene
        first, last = np.searchsorted(self._row_frames, source.frames[index] + np.arange(2))
        people = with_meshes(self._body, selected(self._recording.people, source.rows[first:last]))
        assert people.vertices is not None
        meshes = dict(zip(people.track.tolist(), self._recording.stage.place(people.vertices), strict=True))
        for track in self._people.keys() - meshes.keys():
            for handle in self._people.pop(track):
                handle.remove()
        for track, vertices in meshes.items():
            if track in self._people:
                self._people[track][0].vertices = vertices.astype(np.float32)
            else:
                colour = track_colour(track).astype(np.uint8)
                self._people[track] = (
                    scene.add_mesh_simple(f"/person{track}", vertices, np.asarray(self._body.faces), color=colour),
                    scene.add_label(f"/person{track}_name", str(track), anchor="bottom-center"),
                )
            self._people[track][1].position = vertices[vertices[:, 1].argmax()] + (0, 0.1, 0)
        when = [] if source.times is None else [f"{source.times[index]:.2f} s"]
        when += [f"frame {source.frames[index]}"] * (len(source.frames) > 1)
        self._status.value = ", ".join([*when, f"{len(people)} seen"])
        self._shown = index


def _viewpoint(
    low: Float[np.ndarray, " 3"], high: Float[np.ndarray, " 3"], eyes: Float[np.ndarray, "cameras 3"]
) -> tuple[np.ndarray, np.ndarray]:
    """Looks down on the people's box from beside the first camera, with the cameras in view unless they are far off."""
    centre, radius = (low + high) / 2, max(float(np.linalg.norm(high - low)) / 2, 1.2)
    near = eyes[np.linalg.norm(eyes - centre, axis=1) < 5 * radius]
    points = np.vstack([centre - radius / 1.5, centre + radius / 1.5, near])
    target = (points.min(0) + points.max(0)) / 2
    # Halfway to the next camera, none stands in the way.
    bearings = np.arctan2(*(eyes - centre).T[::2]) if len(eyes) else np.zeros(1)
    room = np.min((bearings[1:] - bearings[0]) % (2 * np.pi), initial=np.radians(80))
    heading, slope = bearings[0] + room / 2, np.radians(22)
    direction = np.array([np.sin(heading) * np.cos(slope), np.sin(slope), np.cos(heading) * np.cos(slope)])
    return target + direction * np.linalg.norm(points - target, axis=1).max() / np.tan(_FIELD_OF_VIEW / 2), target


def _drawable(name: str, number: int) -> str:
    """The page would fetch a font from the internet for any letter that its own lacks."""
    return name if name.isascii() and name.isprintable() else f"camera {number + 1}"
