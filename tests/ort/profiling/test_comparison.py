import itertools
import random

import pytest

from workbench.ort.profiling.comparison import Comparison, Trial, compare, is_swapped
from workbench.ort.timers import take_turns


def trials(chance, ratio, count=6, between_loads=0.05, first_load=1.0):
    """A machine whose speed drifts, whose runs are now and then interrupted, and on which each load differs."""
    made = []
    for number in range(count):
        loads = [chance.lognormvariate(0, between_loads) for _ in range(2)]
        loads[is_swapped(number)] *= first_load
        drift = [chance.uniform(1, 3) for _ in range(20)]
        sides = (
            [size * speed * (5 if chance.random() < 0.1 else chance.lognormvariate(0, 0.01)) for speed in drift]
            for size in (loads[0], loads[1] * ratio)
        )
        made.append(Trial(*sides))
    return made


@pytest.mark.parametrize("count", [6, 12, 24])
def test_equal_models_are_the_same_and_the_noise_covers_the_truth_99_times_in_100(count):
    chance = random.Random(count)
    found = [Comparison.of(trials(chance, 1.0, count)) for _ in range(400)]
    assert 1 <= sum(each.verdict != "same" for each in found) <= 10


@pytest.mark.parametrize(("ratio", "verdict"), [(1.4, "slower"), (0.7, "faster")])
def test_a_difference_well_above_the_noise_is_found(ratio, verdict):
    chance = random.Random(0)
    found = [Comparison.of(trials(chance, ratio)) for _ in range(50)]
    assert {each.verdict for each in found} == {verdict}
    assert all(each.ratio == pytest.approx(ratio, rel=0.12) for each in found)


def test_the_same_difference_is_seen_on_a_quiet_machine_and_not_on_a_noisy_one():
    quiet, noisy = (Comparison.of(trials(random.Random(1), 1.08, between_loads=noise)) for noise in (0.002, 0.2))
    assert (quiet.verdict, noisy.verdict) == ("slower", "same")
    assert quiet.noise == 0.02 and noisy.noise > 0.08


def test_an_advantage_of_the_model_that_is_loaded_first_is_neither_a_difference_nor_noise():
    found = Comparison.of(trials(random.Random(2), 1.0, between_loads=0.002, first_load=0.8))
    assert found.ratio == pytest.approx(1, abs=0.01) and found.noise == 0.02


@pytest.mark.parametrize("count", [6, 12, 24])
def test_good_memory_that_goes_to_the_first_and_the_second_load_by_turns_is_no_difference(count):
    def trial(number):
        loads = [[1.0], [1.07]][:: -1 if number % 2 else 1]
        return Trial(*loads[:: -1 if is_swapped(number) else 1])

    assert Comparison.of([trial(number) for number in range(count)]).verdict == "same"


@pytest.mark.parametrize(("seconds", "expected"), [(1, 6), (15, 12), (30, 24), (1000, 24)])
def test_the_time_allowed_sets_the_number_of_trials(seconds, expected):
    numbers = []

    def make(number, _):
        numbers.append(number)
        return Trial([1.0], [2.0])

    assert compare(make, seconds, lambda: len(numbers)).ratio == pytest.approx(2)
    assert numbers == list(range(expected))


def test_models_take_turns_and_each_goes_first_equally_often():
    order = []
    runs = [lambda: order.append("a"), lambda: order.extend("bb")]
    times = take_turns(runs, 14, lambda: len(order))
    assert times == [[1] * 6, [2] * 6]
    assert "".join(key for key, _ in itertools.groupby(order)) == "abababa"


def test_a_clock_that_stands_still_for_a_run_gives_no_time_of_zero():
    done = []
    times = take_turns([lambda: done.append(1), lambda: done.extend([1, 1])], 1, lambda: len(done) // 4 * 4)
    assert times == [[1] * 4, [2] * 4]
