"""The input validation of `embed`."""

import numpy as np
import pytest
import scipy.sparse
from helpers.graphs import make_random_adjacency

from ld2bench import InputError
from ld2bench.ld2 import embed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"channels": ["two-hop"]}, "Did you mean two_hop"),
        ({"hops": 0}, "hops = 0"),
        ({"nrom": 1}, "Did you mean norm"),
        ({"features": np.ones((3, 2))}, r"9 rows, one per node; got shape \(3, 2\)"),
        ({"features": np.full((9, 2), np.nan)}, "NaN"),
        ({"features": None}, "unless all channels are spectral; got None"),
        ({"features": np.eye(9) * 1e30, "hops": 60}, "overflows"),
        ({"device": "tpu"}, "device must be .*; got 'tpu'"),
    ],
)
def test_embed_rejects_invalid_argument(arguments, message):
    adjacency = scipy.sparse.csr_array(make_random_adjacency(9))
    with pytest.raises(InputError, match=message):
        embed(adjacency, **{"features": np.eye(9)} | arguments)
