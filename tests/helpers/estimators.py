"""Small tasks, and access to the fitted estimator of a trial."""

import numpy as np
import scipy.sparse
from helpers.graphs import make_random_adjacency
from helpers.trials import make_trial_request

import ld2bench
from ld2bench.data.dataset import Split
from ld2bench.profiling.phases import PhaseProfiler
from ld2bench.records import History
from ld2bench.trial.estimator_pipeline import EstimatorPipeline
from ld2bench.trial.setup import set_up_trial

NODE_COUNT = 120
SPLIT = Split(
    *(np.flatnonzero(np.isin(np.arange(NODE_COUNT) % 4, keys)) for keys in ([0, 1], 2, 3))
)
FEATURES = np.random.default_rng(0).normal(size=(NODE_COUNT, 5)).astype(np.float32)
ADJACENCY = make_random_adjacency(NODE_COUNT, 3, directed=True, isolated=4)
LABELS_BY_TASK = {
    "binary": (FEATURES[:, 0] + FEATURES[:, 1] > 0.7).astype(int),
    "multiclass": FEATURES[:, :3].argmax(1),
    "multilabel": (FEATURES[:, :3] > 0.3).astype(int),
}


def load_task(task="multiclass", *, adjacency=ADJACENCY, **options):
    defaults = {"features": FEATURES, "labels": LABELS_BY_TASK[task], "split": SPLIT}
    return ld2bench.load(scipy.sparse.csr_array(adjacency), standardize=False, **defaults | options)


def fit_pipeline(dataset, model, **settings):
    """Return the fitted pipeline of one trial."""
    request = make_trial_request(dataset, model, **settings)
    setup = set_up_trial(request)
    profiler = PhaseProfiler(setup.device, lambda *_: None)
    pipeline = EstimatorPipeline.build(setup, profiler, every_node=True)
    pipeline.fit(profiler, History(), {})
    return pipeline


def predict_test_nodes(pipeline):
    return pipeline.predict(pipeline.inputs.test, "test")


def restore_estimator(pipeline):
    """Replace the estimator of `pipeline` with a new one that has loaded its state."""
    state = pipeline.model.get_state()
    pipeline.model = type(pipeline.model)(pipeline.setup.config, pipeline.shape)
    pipeline.model.load_state(state)
    return pipeline
