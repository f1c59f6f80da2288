"""The display names of metrics."""

from ld2bench.records.schema import DatasetInfo

METRIC_LABELS = {
    "accuracy": "accuracy",
    "roc_auc": "ROC-AUC",
    "average_precision": "average precision",
    "f1": "F1",
    "macro_f1": "macro-F1",
    "micro_f1": "micro-F1",
}


def get_metric_label(info: DatasetInfo) -> str:
    """Return the name of the metric, and what it amounts to if a node has exactly one class."""
    if info.metric == "micro_f1" and info.task != "multilabel":
        return "micro-F1 = accuracy"
    return METRIC_LABELS[info.metric]
