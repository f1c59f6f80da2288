"""Complete trials of every built-in model."""

import numpy as np
import pytest
import scipy.sparse
from helpers.model_harness import MODELS, load_builtin_model, select_supported_settings
from helpers.trials import run_trial_in_process

import ld2bench
from ld2bench.data.generators import block_model
from ld2bench.ipc.requests import SettingsQuery
from ld2bench.trial.inspection import resolve_settings

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("one_thread")]

# The class of a node in `bipartite_dataset` is its side of the graph, which is the eigenvector of Â
# with an eigenvalue near −1. These models cannot use that signal.
MODELS_WITHOUT_BIPARTITE_SIGNAL = {
    "mlp": "it does not use the edges",
    "gdc": "its fixed heat kernel scales that eigenvector by about exp(−2·time)",
    "s2gc": "the odd and even powers in its fixed mean cancel on that eigenvector",
    "pprgo": "its fixed PageRank weights are dominated by the node's features, which are noise",
}
# GGCN weights an edge by the cosine of its endpoints' values. With noise features these weights
# average to zero at initialization, so it learns too slowly for either outcome to be asserted.
# NAGphormer often fits the noise in a node's own token first, which is its largest token.
MODELS_WITH_BIPARTITE_SIGNAL = [
    name for name in MODELS if name not in {*MODELS_WITHOUT_BIPARTITE_SIGNAL, "ggcn", "nagphormer"}
]
# For the models whose default depth makes these tests slow.
SMALL_SETTINGS = {
    "gamlp": {"hops": 2},
    "nagphormer": {"hops": 3},
    "polynormer": {"layers": 1},
}
TASKS = ["directed", "multilabel", "inductive"]

parametrize_models = pytest.mark.parametrize("name", MODELS)
parametrize_modes = pytest.mark.parametrize(("mode", "epochs"), [("minibatch", 4), ("full", 15)])


@pytest.fixture(scope="module")
def bipartite_dataset():
    """Return a two-class graph with edge homophily 0, whose features are independent noise.

    A model can still separate the classes through the edges: the nodes of one class have mostly
    the same neighbors, and so have similar aggregated features.
    """
    rng = np.random.default_rng(0)
    node_count = 160
    labels = np.arange(node_count) % 2
    edges = np.triu((labels[:, None] != labels) & (rng.random((node_count, node_count)) < 0.75))
    adjacency = scipy.sparse.csr_array(edges | edges.T, dtype=np.float32)
    features = rng.standard_normal((node_count, 128), np.float32)
    return ld2bench.load(adjacency, features=features, labels=labels)


@pytest.fixture(scope="module")
def task_datasets(easy_dataset):
    adjacency = easy_dataset.adjacency()
    features = np.array(easy_dataset.features)
    labels = np.array(easy_dataset.labels)
    multilabel_targets = np.stack([labels == 0, labels <= 1, labels == 2], axis=1)
    return {
        "directed": block_model(
            nodes=240, edges=2300, features=8, classes=3, homophily=0.9, signal=5.0, directed=True
        ),
        "multilabel": ld2bench.load(adjacency, features=features, labels=multilabel_targets),
        "inductive": ld2bench.load(adjacency, features=features, labels=labels, inductive=True),
    }


def compute_test_score(dataset, name, mode, epochs, **settings):
    """Train a narrow network with high learning rates, and return its test score."""
    defaults = select_supported_settings(
        name, hidden=16, rank=8, lr=0.03, filter_lr=0.2, warmup_steps=0, local_epochs=epochs // 2
    )
    defaults |= SMALL_SETTINGS.get(name, {})
    response = run_trial_in_process(dataset, name, mode=mode, epochs=epochs, **defaults | settings)
    return response.measures.score


def list_task_cases(*, supported):
    return [
        (name, task)
        for name in MODELS
        for task in TASKS
        if (task not in load_builtin_model(name).unsupported) == supported
    ]


@parametrize_modes
@parametrize_models
def test_model_learns_homophilous_graph(name, mode, epochs, easy_dataset):
    assert compute_test_score(easy_dataset, name, mode, epochs) > 0.85


@parametrize_modes
@pytest.mark.parametrize("name", MODELS_WITH_BIPARTITE_SIGNAL)
def test_model_learns_heterophilous_graph_from_edges(name, mode, epochs, bipartite_dataset):
    assert compute_test_score(bipartite_dataset, name, mode, epochs) > 0.9


@parametrize_modes
@pytest.mark.parametrize("name", MODELS_WITHOUT_BIPARTITE_SIGNAL)
def test_model_stays_near_chance_without_bipartite_signal(name, mode, epochs, bipartite_dataset):
    # The score is the ROC-AUC of 40 test nodes: 0.5 by chance, with a standard deviation of 0.09.
    score = compute_test_score(bipartite_dataset, name, mode, epochs)
    assert score < 0.75, MODELS_WITHOUT_BIPARTITE_SIGNAL[name]


@pytest.mark.parametrize(("name", "task"), list_task_cases(supported=True))
def test_model_learns_supported_task(name, task, task_datasets):
    epochs = 6 if task == "multilabel" else 4
    assert compute_test_score(task_datasets[task], name, "minibatch", epochs) > 0.8


@pytest.mark.parametrize(("name", "task"), list_task_cases(supported=False))
def test_resolve_settings_reports_reason_for_unsupported_task(name, task, task_datasets):
    model = load_builtin_model(name)
    query = SettingsQuery(dataset=task_datasets[task].info, mode="minibatch", settings={})
    assert model.unsupported[task] in resolve_settings(model, name, query).unsupported


@pytest.mark.parametrize(
    "name",
    ["ggcn", "glognn", "h2gcn", "fagcn", "resgat", "gdc", "polynormer", "sgformer", "sigma"],
)
def test_trial_allocates_no_dense_node_by_node_matrix(name):
    # Such a matrix would take 2.5 GB, even at one byte per entry.
    dataset = block_model(nodes=50_000, edges=70_000, features=2, classes=2, skew=0.0)
    settings = select_supported_settings(name, hidden=4, layers=1, local_epochs=1, top_k=4)
    epochs = 1 + settings.get("local_epochs", 0)
    response = run_trial_in_process(dataset, name, mode="full", epochs=epochs, **settings)
    assert response.measures.peak_ram_bytes - response.measures.baseline_ram_bytes < 2**30
