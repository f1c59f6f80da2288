"""Values that stored results depend on. The expected values come from release faeca44."""

import pytest

from ld2bench.data.loading import load
from ld2bench.utils.hashing import derive_seed


# The paper protocol removes no node of a generated graph, so the digests are equal.
@pytest.mark.parametrize("protocol", ["standard", "paper"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [("synth-hetero", "39a202c5eec670cbbb1f"), ("synth-binary", "ef55e25d50de4e9c9581")],
)
def test_dataset_digest_is_stable(name, protocol, expected):
    assert load(name, protocol=protocol).info.digest == expected


@pytest.mark.parametrize(
    ("name", "expected"), [("synth-hetero", [2, 3, 7, 8, 9]), ("synth-binary", [1, 6, 24, 26, 29])]
)
def test_random_split_is_stable(name, expected):
    assert load(name).split(run=0, seed=0).test[:5].tolist() == expected


@pytest.mark.parametrize(
    ("components", "expected"),
    [
        ((0, 0, "split"), 7652025240298758280),
        ((0, 1, "model"), 4076431725364305404),
        ((7, 3, "batches"), 1731590097223066613),
        (("homophily",), 7779864891091629509),
        ((0, 2000, "generator", "strays"), 2424972254671232160),
    ],
)
def test_derived_seed_is_stable(components, expected):
    assert derive_seed(*components) == expected
