"""ld2bench: LD² and its baselines under one harness.

Public names are imported on first use, so that importing the package loads neither torch nor numba.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ld2bench.api import predict as predict
    from ld2bench.api import report as report
    from ld2bench.api import run as run
    from ld2bench.api import tune as tune
    from ld2bench.data.dataset import Dataset as Dataset
    from ld2bench.data.loading import load as load
    from ld2bench.errors import DatasetUnavailable as DatasetUnavailable
    from ld2bench.errors import InputError as InputError
    from ld2bench.models.base import Model as Model
    from ld2bench.models.base import Shape as Shape
    from ld2bench.models.estimator import Estimator as Estimator
    from ld2bench.models.estimator import NodeSet as NodeSet
    from ld2bench.models.estimator import Training as Training
    from ld2bench.models.graph import Graph as Graph
    from ld2bench.models.inputs import Edges as Edges
    from ld2bench.models.inputs import Gather as Gather
    from ld2bench.models.inputs import Gathered as Gathered
    from ld2bench.models.inputs import Rows as Rows
    from ld2bench.models.sparse_rows import SparseRows as SparseRows
    from ld2bench.records import DatasetInfo as DatasetInfo
    from ld2bench.sparse.matrix import SparseMatrix as SparseMatrix

__version__ = "0.3.1"

_MODULE_BY_NAME = {
    "run": "api",
    "tune": "api",
    "report": "api",
    "predict": "api",
    "load": "data.loading",
    "Dataset": "data.dataset",
    "DatasetUnavailable": "errors",
    "InputError": "errors",
    "Model": "models.base",
    "Shape": "models.base",
    "Estimator": "models.estimator",
    "NodeSet": "models.estimator",
    "Training": "models.estimator",
    "Graph": "models.graph",
    "Edges": "models.inputs",
    "Gather": "models.inputs",
    "Gathered": "models.inputs",
    "Rows": "models.inputs",
    "SparseRows": "models.sparse_rows",
    "DatasetInfo": "records",
    "SparseMatrix": "sparse.matrix",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name in ("layers", "networks", "settings", "trees"):
        return import_module(f"ld2bench.{name}")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'ld2bench' has no attribute {name!r}")
    return getattr(import_module(f"ld2bench.{_MODULE_BY_NAME[name]}"), name)
