import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ld2bench.data.loading import load

EDGES = [(0, 1), (1, 2), (2, 3)]


@given(st.lists(st.integers(1, 40), min_size=3, max_size=6), st.integers(0, 9))
def test_random_split_is_stratified_with_singleton_class(class_sizes, seed):
    class_sizes = np.array([1, *class_sizes])
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    split = load(EDGES, labels=labels).split(1, seed)
    assert sorted(np.concatenate(split)) == list(range(len(labels)))
    for subset, fraction in zip(split, (0.5, 0.25, 0.25), strict=True):
        counts = np.bincount(labels[subset], minlength=len(class_sizes))
        assert np.abs(counts - fraction * class_sizes).max() <= 1
        assert len(subset) > 0


def test_random_splits_are_independent_of_label_generator():
    # A split drawn from default_rng(seed) would correlate with these labels.
    labels = np.zeros(1000, int)
    labels[np.random.default_rng(0).permutation(1000)[:200]] = 1
    dataset = load(EDGES, labels=labels)
    splits = [dataset.split(run, seed) for run in range(3) for seed in range(3)]
    assert {labels[subset].mean() for split in splits for subset in split} == {0.2}


def test_run_and_seed_determine_random_split():
    dataset = load(EDGES, labels=np.arange(1000) % 5 == 0)
    splits = [dataset.split(run, seed) for run in range(3) for seed in range(3)]
    assert len({split.test.tobytes() for split in splits}) == 9
    assert np.array_equal(dataset.split(0, 0).test, splits[0].test)
