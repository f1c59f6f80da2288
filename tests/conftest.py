import os
from pathlib import Path

import pytest
from hypothesis import settings

from ld2bench.data.generators import block_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# Tests run in parallel, where spin-waiting threads would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD2BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("LD2BENCH_OFFLINE", "1")
        yield


@pytest.fixture(scope="session")
def real_data():
    """The directory of real datasets. Tests that request it are skipped without one."""
    directory = os.environ.get("LD2BENCH_DATA")
    if not directory or not (Path(directory) / "tolokers").is_dir():
        pytest.skip("needs real datasets: set LD2BENCH_DATA")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def easy_dataset():
    """A dataset whose features and edges each determine the class."""
    return block_model(nodes=240, edges=2000, features=8, classes=3, homophily=0.9, signal=5.0)


@pytest.fixture(scope="module")
def one_thread():
    """One torch thread: on tiny graphs, thread synchronization costs more than it saves."""
    import torch  # noqa: PLC0415  # after the thread settings above

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "integration":
            item.add_marker(pytest.mark.integration)


def pytest_sessionstart():
    # As in the fork server. Imported here, after the thread settings above.
    from ld2bench.trial.pyg_compatibility import patch_pyg_inspector  # noqa: PLC0415

    patch_pyg_inspector()
