import numpy as np
import pytest
from scipy import integrate, stats

from hpcrl.ncnes.config import EvolutionSettings, NcnesConfig
from hpcrl.ncnes.episodes import EpisodeRunner
from hpcrl.ncnes.learning import nes
from hpcrl.ncnes.learning.nes import Rates
from hpcrl.ncnes.learning.population import Population, initial_arrays
from hpcrl.ncnes.networks.mlp import MlpPolicy

# Two processes over one coordinate, which draw the same four samples and get the same fitness.
MEAN, DEVIATION = np.array([[0.0], [2.0]]), np.array([[2.0], [1.0]])
NOISE = [np.array([[1.0], [-1.0], [0.5], [-2.0]])] * 2
UTILITY = np.stack([nes.utilities(np.array([3.0, 1.0, 4.0, 2.0]))] * 2)


def close(actual, expected):
    np.testing.assert_allclose(np.ravel(actual), np.ravel(expected), rtol=0, atol=1e-5)


def test_utilities_follow_the_ranks_and_ties_share():
    close(UTILITY[0], [0.019577, -0.25, 0.480423, -0.25])
    close(nes.utilities(np.array([5.0, 5.0, 1.0, 0.0])), [0.25, 0.25, -0.25, -0.25])
    close(nes.utilities(np.arange(15.0))[[14, *range(7)]], [0.261770] + [-1 / 15] * 7)


@pytest.mark.parametrize("count", [2, 15, 49])
def test_equal_fitness_moves_nothing(count):
    assert not nes.utilities(np.full(count, -21.0)).any()


def test_the_distance_and_its_gradients_in_the_worked_example():
    close(nes.total_distance(MEAN, DEVIATION), 0.311572)
    close(nes.diversity_gradients(MEAN, DEVIATION**2), [[-0.2, 0.2], [-0.0025, -0.19]])


def test_the_distance_is_minus_the_log_of_the_densities_overlap():
    overlap, _ = integrate.quad(lambda x: np.sqrt(stats.norm.pdf(x, 0, 2) * stats.norm.pdf(x, 2, 1)), -30, 30)
    close(nes.total_distance(MEAN, DEVIATION), -np.log(overlap))


@pytest.mark.parametrize("argument", [0, 1], ids=["mean", "variance"])
def test_gradients_agree_with_central_differences(argument):
    rng = np.random.default_rng(0)
    point = np.stack([rng.normal(size=(5, 7)), rng.uniform(0.5, 2, (5, 7))])
    differences = np.zeros((5, 7))
    for index in np.ndindex(5, 7):
        for sign in (1, -1):
            moved = point.copy()
            moved[argument][index] += sign * 1e-5
            differences[index] += sign * nes.total_distance(moved[0], np.sqrt(moved[1])) / 2e-5
    np.testing.assert_allclose(nes.diversity_gradients(*point)[argument], differences, atol=1e-8)


def test_the_recommended_update_in_the_worked_example():
    updated = nes.recommended_update(MEAN, DEVIATION, NOISE, UTILITY, Rates(1, 0.2, 0.1))
    close(updated, [[1.939577, 3.029789], [1.789463, 0.891516]])


def test_the_reference_update_in_the_worked_example():
    updated = nes.reference_update(MEAN, DEVIATION, NOISE, UTILITY, Rates(0.2, 0.1, 0.1))
    close(updated, [[0.028047, 2.036580], [1.981801, 0.973525]])


@pytest.mark.parametrize("update", nes.UPDATES.values())
def test_huge_rates_stay_within_the_limits(update):
    mean, deviation = update(MEAN, DEVIATION, NOISE, UTILITY, Rates(1e6, 1e6, 0.1))
    assert np.abs(mean).max() == 10 and deviation.min() >= 1e-8


def test_one_process_is_separable_nes():
    """Its steps are the utility-weighted sums of z and z squared less one, whatever the diversity."""
    rng = np.random.default_rng(1)
    mean, deviation, noise = rng.normal(size=6), rng.uniform(0.5, 2, 6), rng.normal(size=(8, 6))
    utility = nes.utilities(rng.normal(size=8))
    updated = nes.recommended_update(mean[None], deviation[None], [noise], utility[None], Rates(1, 0.2, 5))
    close(updated, [mean + deviation * (utility @ noise), deviation * np.exp(0.1 * utility @ (noise**2 - 1))])


def test_rates_decay_from_their_initial_values():
    close([nes.decay(progress) for progress in (0, 0.25, 0.5, 1)], [1, 0.834704, 0.622459, 0])
    rates = nes.scheduled_rates(EvolutionSettings(diversity=0.01), 0.5)
    close([rates.mean, rates.deviation / 0.2, rates.diversity / 0.01], [0.622459] * 3)
    assert nes.scheduled_rates(EvolutionSettings(decay=False), 0.5) == Rates(1, 0.2, 1e-3)


def test_repeats_grow_only_when_asked():
    for grow, expected in [(True, [1, 1, 2, 3, 5]), (False, [5] * 5)]:
        settings = EvolutionSettings(repeats=5, grow_repeats=grow)
        assert [nes.scheduled_repeats(settings, p) for p in (0, 0.2, 0.21, 0.5, 1)] == expected


def test_samples_come_in_mirrored_pairs_whose_outputs_vary_alike_at_any_width():
    spreads = []
    for width in (16, 256):
        config = NcnesConfig(policy={"hidden": (width,)}, evolution={"samples": 200})
        runner = EpisodeRunner(config)
        population = Population(
            config, initial_arrays(config, runner.architecture, runner.initial_normalisation())
        )
        samples = [population.individual(number) for number in range(200)]
        np.testing.assert_allclose(samples[2].weights + samples[3].weights, 2 * population.mean[0], atol=1e-6)
        inputs = np.random.default_rng(0).standard_normal((200, 4), np.float32)
        spreads.append(MlpPolicy(runner.architecture, samples).act(inputs, None, None).actions.std())
    assert spreads[0] == pytest.approx(spreads[1], rel=0.25)
