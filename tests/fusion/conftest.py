import pytest

from ld2bench.fusion import costs


@pytest.fixture(autouse=True)
def fuse_small_graphs(request, monkeypatch):
    """Cost constants under which tiny graphs are fused, unless a test requests the real ones."""
    if "default_costs" not in request.fixturenames:
        for name in ("MIN_ELEMENT_COUNT", "INTERCEPTION_COST", "SORTING_COST"):
            monkeypatch.setattr(costs, name, 0)


@pytest.fixture
def default_costs():
    """The marker that keeps the real cost constants."""
