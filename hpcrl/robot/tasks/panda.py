"""panda-gym's tasks (Gallouédec et al. 2021, arXiv:2106.13687): their scenes and their observations."""

import contextlib
import ctypes
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from numpy.typing import NDArray

from hpcrl.envs import construction
from hpcrl.envs.batch import Env
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.tasks.camera import Camera
from hpcrl.runtime.errors import UsageError, import_extra, suggestion

Parts = dict[str, NDArray[np.float32]]
ImageEncoder = Callable[[NDArray[np.uint8]], NDArray[np.float32]]  # [3, height, width] to points [K, 2]

BLUE = np.array([0.0, 0.0, 1.0, 1.0])
PLATE = np.array([0.04, 0.04, 0.0004])
UPRIGHT = np.array([0.0, 0.0, 0.0, 1.0])
RENDER_HEIGHT = 256
SIMULATION_BYTES = 85 * 2**20  # Mostly the arm's meshes.


def is_panda_id(env_id: str) -> bool:
    module, _, name = env_id.rpartition(":")
    return module in ("", "panda_gym") and name.startswith("Panda")


def has_one_target(env_id: str) -> bool:
    return is_panda_id(env_id) and "PandaStack" not in env_id


def is_panda(env: Env) -> bool:
    core = sys.modules.get("panda_gym.envs.core")
    return core is not None and isinstance(env.unwrapped, core.RobotTaskEnv)


def keeps_contacts(env: Env) -> bool:
    """Tell whether it has objects. pybullet's contacts outlast a reset, and change the next episode."""
    inner: Any = env.unwrapped
    return is_panda(env) and len(inner.task.get_obs()) > 0


def make(env_id: str, **options: Any) -> Env:
    """Return a task as panda-gym makes it."""
    if "PandaFlip" in env_id:
        raise UsageError(
            f"env.id={env_id} cannot be built: panda-gym's wheel lacks its texture. Choose another."
        )
    with _silence():
        try:
            import_extra("panda_gym", "robot")
            import_extra("pybullet", "robot")
        except UsageError as error:
            if sys.version_info < (3, 12):
                raise
            raise UsageError(f"{error} That needs Python 3.11: pybullet has no later wheels.") from error
        return construction.make_env(env_id, **options)


def split_state(observation: Mapping[str, NDArray[Any]], measurable: int) -> Parts:
    """Split panda-gym's own observation, whose first `measurable` numbers are the robot's."""
    state = np.asarray(observation["observation"], np.float32)
    immeasurable = np.concatenate([state[measurable:], observation["desired_goal"]], dtype=np.float32)
    return {"measurable": state[:measurable], "immeasurable": immeasurable}


class Scene:
    """A task's simulation as the camera sees it. Building one changes what is drawn, and not the physics."""

    def __init__(self, env: Env, config: RobotConfig) -> None:
        panda: Any = env.unwrapped
        self._sim, self._robot, self._settings = panda.sim, panda.robot, config.camera
        self._client, self._ids = panda.sim.physics_client, panda.sim._bodies_idx
        self._camera, self._links = Camera(config.camera), config.keypoints.links
        movable = sorted(self._ids.keys() - {self._robot.body_name, "plane", "table"})
        self.bodies = movable if config.keypoints.bodies is None else config.keypoints.bodies
        for body in set(self.bodies) - set(movable):
            raise UsageError(f"keypoints.bodies: {config.env.id} has no {body}. {suggestion(body, movable)}")
        self.keypoint_names = [*self.bodies, *(f"link{link}" for link in self._links)]
        if not self.keypoint_names:
            raise UsageError("keypoints.bodies and keypoints.links are both empty. Name a body or a link.")
        if config.camera.marker != "task":
            self._replace_marker(panda.task, config.env.id)
        if config.camera.meshes == "coarse":
            self._coarsen_robot()

    def after_reset(self) -> None:
        if self._settings.marker == "plate":
            self._sim.set_base_pose("target", self._sim.get_base_position("target") * [1, 1, 0], UPRIGHT)

    def move_target(self, goal: NDArray[np.floating]) -> None:
        """Draw the target elsewhere. The task's own goal stays."""
        self._sim.set_base_pose("target", goal, UPRIGHT)
        self.after_reset()

    def keypoints(self) -> NDArray[np.float32]:
        bodies = [self._sim.get_base_position(body) for body in self.bodies]
        return self._camera.project([*bodies, *map(self._robot.get_link_position, self._links)])

    def image(self) -> NDArray[np.uint8]:
        return self._camera.render(self._client)

    def video_frame(self) -> NDArray[np.uint8]:
        """Return the same view as [height, width, 3], at a size that suits a screen."""
        width = round(RENDER_HEIGHT * self._settings.width / self._settings.height)
        settings = self._settings.model_copy(update={"height": RENDER_HEIGHT, "width": width, "antialias": 1})
        return np.ascontiguousarray(Camera(settings).render(self._client).transpose(1, 2, 0))

    def _replace_marker(self, task: Any, env_id: str) -> None:
        marker = self._settings.marker
        if "target" not in self._ids or (marker == "plate" and task.goal_range_high[2]):
            needed = "one target on the table" if marker == "plate" else "one target"
            raise UsageError(
                f"camera.marker={marker} needs {needed}, unlike {env_id}. Use camera.marker=task."
            )
        self._client.removeBody(self._ids["target"])
        ghost = {"mass": 0.0, "ghost": True, "position": np.zeros(3), "rgba_color": BLUE}
        if marker == "plate":
            self._sim.create_box("target", half_extents=PLATE / 2, **ghost)
        else:
            self._sim.create_sphere("target", radius=task.distance_threshold, **ghost)

    def _coarsen_robot(self) -> None:
        """Load the arm again, to be drawn with its collision meshes."""
        folder = Path(import_extra("pybullet_data", "robot").getDataPath(), "franka_panda")
        text = (folder / "panda.urdf").read_text().replace("meshes/visual/", "meshes/collision/")
        name, client = self._robot.body_name, self._client
        centre = self._sim.get_base_position(name)
        inertial_offset = client.getDynamicsInfo(self._ids[name], -1)[3]
        fingers = {
            int(link): client.getDynamicsInfo(self._ids[name], link) for link in self._robot.fingers_indices
        }
        client.removeBody(self._ids[name])
        with tempfile.TemporaryDirectory() as temporary:
            Path(temporary, "meshes").symlink_to(folder / "meshes")
            Path(temporary, "panda.urdf").write_text(text)
            self._sim.loadURDF(
                name,
                fileName=f"{temporary}/panda.urdf",
                basePosition=centre - inertial_offset,
                useFixedBase=True,
            )
        for link, dynamics in fingers.items():
            client.changeDynamics(
                self._ids[name], link, lateralFriction=dynamics[1], spinningFriction=dynamics[7]
            )


class PandaObservation(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Gives the chosen parts, whose names sort in the order of the policy's input."""

    def __init__(self, env: Env, config: RobotConfig, encode: ImageEncoder | None) -> None:
        super().__init__(env)
        panda: Any = env.unwrapped
        self.scene, self._encode = Scene(env, config), encode
        self._chosen = [name for name in ("immeasurable", "measurable") if getattr(config.observation, name)]
        self._keypoints, self._measurable = config.observation.keypoints, len(panda.robot.get_obs())
        blank = {key: np.zeros(space.shape) for key, space in panda.observation_space.items()}
        state = split_state(blank, self._measurable)
        shapes = {name: state[name].shape for name in self._chosen}
        if self._keypoints:
            shapes["keypoints"] = (len(self.scene.keypoint_names), 2)
        if encode:
            image = np.zeros((3, config.camera.height, config.camera.width), np.uint8)
            shapes["feature_points"] = encode(image).shape
        self.observation_space = Dict({name: Box(-np.inf, np.inf, shapes[name]) for name in sorted(shapes)})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Parts, Any]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.scene.after_reset()
        return self.observation(observation), info

    def observation(self, observation: Mapping[str, NDArray[Any]]) -> Parts:
        state = split_state(observation, self._measurable)
        return {name: state[name] for name in self._chosen} | self._points()

    def points_with_goal(self, goal: NDArray[np.floating]) -> NDArray[np.float32]:
        """Move the target, and return the coordinates of all points in the order of the policy's input."""
        self.scene.move_target(goal)
        return np.concatenate([points.ravel() for points in self._points().values()])

    def render(self) -> Any:
        return self.scene.video_frame()

    def _points(self) -> Parts:
        parts = {}
        if self._encode:
            parts["feature_points"] = self._encode(self.scene.image())
        if self._keypoints:
            parts["keypoints"] = self.scene.keypoints()
        return parts


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Discard all output. pybullet prints its build time and its arguments from C, on every rank."""
    sys.stdout.flush()
    kept = {stream: os.dup(stream) for stream in (1, 2)}
    with open(os.devnull, "w") as nowhere:
        for stream in kept:
            os.dup2(nowhere.fileno(), stream)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        for stream, copy in kept.items():
            os.dup2(copy, stream)
            os.close(copy)
