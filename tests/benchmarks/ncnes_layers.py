"""The gain of NCNES's own Atari layers over plain torch: python -m tests.benchmarks.ncnes_layers.

A sample is timed whole: its noise, its batch normalisation, and an episode with its emulator.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # As the commands do. It counts only before numpy is imported.

import statistics
import time
from unittest import mock

import torch
from torch.nn import functional

from hpcrl.ncnes import episodes
from hpcrl.ncnes.app import APP
from hpcrl.ncnes.learning.population import Population, initial_arrays
from hpcrl.ncnes.networks.atari import EPSILON, STRIDES, AtariPolicy
from hpcrl.nn.optim import torch_device
from hpcrl.rl.policy import PolicyOutput
from hpcrl.runtime.comm.group import finish
from hpcrl.runtime.report.progress import plain_table
from hpcrl.runtime.runner.resolve import new_config
from tests.benchmarks.harness import machine_to_ourselves

GAMES, SAMPLES, STEPS = ("Pong", "Freeway", "BeamRider", "Enduro"), 4, 1000


class TorchPolicy:
    """The same network, with its batch normalisation folded in, and in torch's faster layout."""

    def __init__(self, architecture, individual):
        layers = architecture.layers(individual.weights)
        *body, self._head = [[torch.from_numpy(array) for array in layer] for layer in layers]
        signal, self._layers = as_images(individual.normalisation), []
        for stride, (weights, bias, scale, shift) in zip((*STRIDES, None), body, strict=True):
            if stride:
                weights = weights.contiguous(memory_format=torch.channels_last)
            outputs = apply_layer(signal, stride, weights, bias)
            variance, mean = torch.var_mean(outputs, dim=(0, 2, 3) if stride else 0, correction=0)
            gain = scale / (variance + EPSILON).sqrt()
            folded = weights * gain.view(-1, *[1] * (weights.ndim - 1))
            self._layers.append((stride, folded, gain * (bias - mean) + shift))
            signal = functional.batch_norm(outputs, mean, variance, scale, shift, eps=EPSILON).relu_()

    @torch.inference_mode()
    def act(self, observations, state, rng):
        signal = as_images(observations)
        for layer in self._layers:
            signal = apply_layer(signal, *layer).relu_()
        return PolicyOutput(functional.linear(signal, *self._head).numpy())


def as_images(pixels):
    return (torch.from_numpy(pixels) / 255).contiguous(memory_format=torch.channels_last)


def apply_layer(signal, stride, weights, bias):
    if stride:
        return functional.conv2d(signal, weights, bias, stride)
    return functional.linear(signal.flatten(1), weights, bias)


def frames_per_cpu_second(game):
    """Return the medians over some samples, with our layers and with torch's."""
    paper = {"policy.channels": 32, "policy.reference_batch": 128}
    config = new_config(APP, {"env.id": f"ALE/{game}-v5", "env.max_steps": STEPS} | paper)
    episodes.compile_kernels(config)
    runner = episodes.EpisodeRunner(config)
    arrays = initial_arrays(config, runner.architecture, runner.initial_normalisation())
    population, speeds = Population(config, arrays), {AtariPolicy: [], TorchPolicy: []}
    for number in range(SAMPLES):
        for kind, own in speeds.items():
            with mock.patch("hpcrl.ncnes.networks.atari.AtariPolicy", kind):
                began = time.process_time()
                frames = finish(runner.run([population.individual(number)], [number]))["frames"].item()
                own.append(frames / (time.process_time() - began))
    runner.envs.close()
    return [statistics.median(own) for own in speeds.values()]


def main():
    torch_device("cpu", 1)
    with machine_to_ourselves():
        speeds = {game: frames_per_cpu_second(game) for game in GAMES}
    rows = [[game, ours, plain, f"{ours / plain:.2f}"] for game, (ours, plain) in speeds.items()]
    print(plain_table([["game", "frames/CPU-s", "with torch", "gain"], *rows]))


if __name__ == "__main__":
    main()
