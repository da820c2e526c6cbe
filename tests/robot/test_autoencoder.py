"""The autoencoders, the tracking errors, and the whole path from a dataset to a policy."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import hpcrl
from hpcrl import migrations
from hpcrl.rl.model import Model
from hpcrl.robot import export
from hpcrl.robot.autoencoder import layers, model, report, tracking, validation
from hpcrl.robot.autoencoder.app import APP
from hpcrl.robot.autoencoder.config import ModelSettings
from hpcrl.robot.autoencoder.dataset import Dataset
from hpcrl.robot.autoencoder.encoder import FrozenEncoder
from hpcrl.robot.config import RobotConfig
from hpcrl.robot.model import chosen_encoder
from hpcrl.robot.tasks import recording
from hpcrl.runtime import seeds
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.errors import UsageError
from hpcrl.runtime.runner import resolve
from hpcrl.runtime.store.models import read_model
from hpcrl.tools.status import status
from tests import launch
from tests.robot.tasks import configured, train

SCENE = (
    "env.id=PandaPush-v3",
    "camera.width=40",
    "camera.height=32",
    "camera.antialias=1",
    "camera.meshes=coarse",
)
RECORDING = *SCENE, "dataset.sequences=9", "dataset.frames=4", "dataset.gap=2"
NETWORK = (
    "model.width=0.125",
    "model.points=3",
    "model.background=mean",
    "learning.batch=3",
    "learning.velocity_weight=0.1",
    "learning.rate=0.02",
)
SEEING = *SCENE, "observation.immeasurable=false", "observation.feature_points=true"


@pytest.mark.parametrize(
    ("name", "encoder", "decoder", "side"),
    [("basic", 289_520, 32_531, 33), ("dsae", 73_633, 405_504, 117), ("keynet", 1_184_766, 1_213_891, 32)],
)
def test_the_sizes_of_each_architecture(name, encoder, decoder, side):
    settings = resolve.new_config(APP, {"model.name": name}).model
    network = model.Autoencoder(settings, {"width": 256, "height": 256}).to("meta")
    counts = [sum(p.numel() for p in part.parameters()) for part in (network.encoder, network.decoder)]
    maps = network.encoder.blocks.eval()(torch.empty(1, 3, 256, 256, device="meta"))
    assert counts == [encoder, decoder] and maps.shape[2:] == (side, side)
    assert layers.map_sides(layers.encoder_blocks(settings), 256)[-1] == side


def test_colour_filters_see_no_grey_and_the_colour_weight_adds_none():
    settings = ModelSettings(name="shallow", points=16, colour_filters=True, background="zero")
    network = model.Autoencoder(settings, {"width": 64, "height": 64})
    grey = torch.randint(256, (1, 1, 1, 64, 64), dtype=torch.uint8).expand(-1, -1, 3, -1, -1)
    assert network.encoder.blocks[0].convolution(grey[0] / 255).abs().max() < 1e-5
    for parameter in network.decoder.parameters():  # It now draws black.
        parameter.data.zero_()
    red = torch.zeros_like(grey).index_fill(2, torch.tensor(0), 255)
    torch.testing.assert_close(network(grey, colour_weight=9)[0], network(grey)[0])
    assert network(red, colour_weight=9)[0].item() == pytest.approx(1 / 3 + 9 * np.var([1, 0, 0]))


@pytest.mark.parametrize("name", ["basic", "dsae", "keynet", "shallow"])
def test_every_parameter_learns_and_the_frozen_encoder_equals_the_trained_one(name):
    torch.manual_seed(0)
    sizes = {"width": 0.125, "points": 4, "temperature": 0.5}
    settings = ModelSettings(name=name, background="zero", learn_sigma=name != "dsae", **sizes)
    network = model.Autoencoder(settings, {"width": 45, "height": 34})
    clips = torch.randint(256, (2, 3, 3, 34, 45), dtype=torch.uint8)
    model.losses(*network(clips, 0.001), 0.1)["loss"].backward()
    # The softmax cancels the last bias.
    assert all(p.grad.any() for key, p in network.named_parameters() if not key.endswith("convolution.bias"))
    with torch.no_grad():
        for parameter in network.encoder.parameters():
            parameter *= 1.7
        points = network.eval()(clips)[1][0].numpy()
    np.testing.assert_allclose(FrozenEncoder(network.model(), 1)(clips[0].numpy()), points, atol=1e-4)
    assert points.std(0).max() > 1e-3


def test_worked_soft_argmax_and_velocity_loss():
    maps = torch.zeros(1, 1, 3, 3)
    maps[0, 0, 0, 2] = np.log(10)
    assert model.soft_argmax(maps).flatten().tolist() == pytest.approx([0.5, -0.5])
    assert model.velocity_changes(
        torch.tensor([0, 0, 0.1, 0, 0.3, 0.1]).view(1, 3, 1, 2)
    ).item() == pytest.approx(0.01)


def test_a_heatmap_is_a_gaussian_around_its_point_without_a_factor_two():
    spot = model.heatmaps(torch.tensor([[[0.5, -0.2]]]), 21, 0.1)[0, 0]
    assert [spot[8, 15], spot[8, 16], spot[9, 16]] == pytest.approx([1, np.exp(-1), np.exp(-2)], rel=1e-4)


def test_validation_equals_the_training_loss_over_every_triple(monkeypatch):
    monkeypatch.setattr(validation, "PIXELS_AT_A_TIME", 2 * 5 * 16 * 16)  # The last batch is a partial one.
    network = model.Autoencoder(ModelSettings(width=0.125, points=2), {"width": 16, "height": 16})
    images = torch.randint(256, (3, 5, 3, 16, 16), dtype=torch.uint8) // torch.arange(1, 6).byte().view(
        5, 1, 1, 1
    )
    losses, points = finish(validation.measure(network, images.numpy(), 1e6))
    triples = torch.cat([images[:, first : first + 3] for first in range(3)])
    for name, loss in model.losses(*network.eval()(triples), 1e6).items():
        assert validation.mean_losses(losses)[name] == pytest.approx(loss.item(), rel=1e-2)
    assert len(points) == 3


SQUARE = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


@pytest.mark.parametrize(
    ("keypoints", "expected"),
    [(SQUARE[:, ::-1], [1, 0.5, 0]), ([*SQUARE[:3], [1, 2]], [0.25, 0.125, 0.0625])],
)
def test_worked_tracking_errors(keypoints, expected):
    points = np.stack([np.full((4, 2), 9.0), SQUARE], 1)  # The first never moves.
    fits = [tracking.fit(points, np.array(keypoints)[:, None], kind) for kind in tracking.MAPS]
    assert [fit.errors.item() for fit in fits] == pytest.approx(expected) and fits[2].chosen.tolist() == [1]


def test_a_map_is_fitted_and_chosen_without_the_test_frames():
    """The first point is the keypoint where the map is fitted, and the second only in the test."""
    noise = np.random.default_rng(0).normal(size=(4, 2))
    test = np.stack([SQUARE + 1, SQUARE], 1), SQUARE[:, None]
    for kind in tracking.MAPS:
        fit = tracking.fit(np.stack([SQUARE, noise], 1), SQUARE[:, None], kind, test)
        assert fit.chosen.tolist() == [0] and fit.errors.item() == pytest.approx(2)


def test_what_counts_as_tracked():
    verdicts = tracking.tracked(np.array([0.015, 0.016, 0.0, 0.1]), ["object", "target", "link4", "link11"])
    assert verdicts == {"object": True, "target": False, "link11": True}


def given(*words):
    return resolve.given_values(RobotConfig, words)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    pytest.importorskip("panda_gym")
    directory = tmp_path_factory.mktemp("images")
    assert not launch.run("hpcrl.robot", "collect", directory, *RECORDING, ranks=2).stdout
    return directory


@pytest.fixture(scope="module")
def autoencoder(images, tmp_path_factory):
    """Begun on 2 ranks, and resumed in the middle of an epoch on one."""
    directory = tmp_path_factory.mktemp("autoencoder")
    words = f"run.dir={directory}", f"dataset.dir={images}", *NETWORK, "run.updates=6"
    launch.run("hpcrl.robot.autoencoder", *words, ranks=2)
    hpcrl.train("robot.autoencoder", {"run.dir": directory, "run.updates": 24, "run.threads": 1})
    return directory


def test_collecting_again_mends_a_dataset_to_the_same_bytes_on_any_number_of_ranks(images, tmp_path, capsys):
    shutil.copytree(images, tmp_path, dirs_exist_ok=True)
    (tmp_path / "dataset.h5").unlink()
    (tmp_path / "000003.h5").unlink()
    (tmp_path / "000004.h5").write_bytes(b"cut short")
    with pytest.raises(UsageError, match="no finished dataset"):
        Dataset.open(tmp_path)
    with pytest.raises(UsageError, match="other settings"):
        recording.collect(str(tmp_path), given(*RECORDING, "camera.yaw=10"))

    recording.collect(str(tmp_path), given(*RECORDING))

    assert "2 are new" in capsys.readouterr().err
    first, second = (Dataset.open(path).read(np.arange(9)) for path in (images, tmp_path))
    np.testing.assert_equal(vars(first), vars(second))
    splits = Dataset.open(images).splits.values()
    assert sorted(map(len, splits)) == [2, 2, 5] and sorted(np.concatenate(list(splits))) == list(range(9))
    targets, hands = first.keypoints[:, :, 1], first.keypoints[:, :, -1]
    assert (
        not np.ptp(targets, axis=1).any()
        and len(np.unique(targets[:, 0, 0])) == 9
        and np.diff(hands, axis=1).all()
    )


def test_no_episode_is_in_two_splits_or_in_two_seeds_datasets(tmp_path):
    """An episode is told by its target, which stays where it is."""
    pytest.importorskip("panda_gym")
    words = "camera.width=8", "camera.height=8", "camera.meshes=coarse", "dataset.frames=1"
    targets = []
    for seed in (0, 1):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("hpcrl.robot.autoencoder.dataset.SHARDS", 4)
            settings = given(*words, "dataset.sequences=16", "dataset.episode_steps=2", f"run.seed={seed}")
            recording.collect(str(tmp_path / str(seed)), settings)
            dataset = Dataset.open(tmp_path / str(seed))
            targets += [dataset.read(split).keypoints[:, 0, 0, 0] for split in dataset.splits.values()]
    episodes = [set(split.tolist()) for split in targets]
    assert [len(split) for split in episodes] == [4, 2, 2] * 2 and len(set.union(*episodes)) == 16


def test_an_older_dataset_is_completed_with_its_own_seeds_and_splits(tmp_path, monkeypatch):
    pytest.importorskip("panda_gym")
    monkeypatch.setattr("hpcrl.robot.autoencoder.dataset.SHARDS", 4)
    settings = given(*SCENE, "dataset.sequences=8", "dataset.frames=1", "run.seed=5")
    config = resolve.build(RobotConfig, settings)
    planned = Dataset.planned(tmp_path, config, ["a"] * 5)
    older = replace(planned, **migrations.earlier_datasets(planned.settings)[0])
    older.write_shard(0, recording.record_shard(config, 0, older))
    recording.collect(str(tmp_path), settings)
    dataset = Dataset.open(tmp_path, by_episode=False)
    assert dataset.identity == older.identity and dataset.episode_seed(2) == 7
    assert dataset.splits["test"].tolist() == seeds.stream(5, "split").permutation(8)[6:].tolist()
    assert len(set(Dataset.open(tmp_path).splits["test"] // 2)) == 1  # A new run gets a whole shard.


def test_training_lowers_the_loss_and_keeps_the_lowest(autoencoder):
    losses = [row["eval/loss"] for row in launch.metrics(autoencoder) if "eval/loss" in row]
    assert (status(autoencoder)["steps"], status(autoencoder)["updates"]) == (72, 24)
    assert read_model(autoencoder).model["loss"] == min(losses) < losses[0]
    with pytest.raises(UsageError, match="does not act"):
        hpcrl.load(autoencoder)


def test_eval_reports_the_errors_of_the_test_sequences_with_a_picture(autoencoder, images, capsys):
    report.evaluate([str(autoencoder)], {"eval.also": [str(autoencoder)]})
    summary = launch.last_json(SimpleNamespace(stdout=capsys.readouterr().out))
    dataset = Dataset.open(images)
    encoder, distances = FrozenEncoder(Model.from_tree(read_model(autoencoder).model), 1), {}
    for name, split in dataset.splits.items():
        sequences = dataset.read(split)
        points = encoder(np.concatenate(sequences.images[:, :2]))
        distances[name] = np.square(points - np.concatenate(sequences.keypoints[:, :2, :1])).sum(2).mean(0)
    expected = distances["test"][distances["validation"].argmin()]
    assert summary["errors"]["object"]["identity"] == pytest.approx(expected, rel=1e-3)
    assert (summary["runs"], summary["capability"]) == (2, sum(summary["tracked"].values()))
    assert (
        summary["low"] < summary["score"] == -summary["loss"] < summary["high"] and summary["episodes"] == 2
    )
    assert np.asarray(Image.open(autoencoder / "tracking.png")).std() > 20


def test_a_policy_carries_its_encoder(autoencoder, tmp_path, monkeypatch):
    monkeypatch.setattr("hpcrl.robot.tasks.point_shift.SCENES", 10)
    borrowed, run = shutil.copy(autoencoder / "best.h5", tmp_path / "borrowed.h5"), tmp_path / "run"
    words = (
        *SEEING,
        f"observation.autoencoder={borrowed}",
        "sac.hidden=[8]",
        "sac.warm_up=10",
        "env.max_steps=5",
        "eval.selection_episodes=1",
    )
    train(run, *words, "run.steps=30")
    borrowed.unlink()
    train(run, "run.steps=50")

    agent = hpcrl.load(run / "best.h5")
    export.export(str(run), str(tmp_path / "encoder.onnx"), {"export.part": "encoder"})
    with agent.make_env() as env:
        seen, image = env.reset(seed=0)[0], env.scene.image()[None]
        assert env.action_space.contains(agent.act(seen)) and sorted(seen) == ["feature_points", "measurable"]
    exported = onnxruntime.InferenceSession(tmp_path / "encoder.onnx").run(None, {"images": image})[0]
    for points in (exported, FrozenEncoder(Model.from_tree(read_model(autoencoder).model), 1)(image)):
        np.testing.assert_allclose(seen["feature_points"], points[0], atol=1e-6)


def test_another_camera_is_refused(autoencoder):
    config = configured(
        *SEEING, f"observation.autoencoder={autoencoder}", "camera.yaw=50", "camera.marker=plate"
    )
    with pytest.raises(UsageError, match=r"another camera\. Set camera\.yaw=45\.0 camera\.marker=task"):
        chosen_encoder(config, None)
