"""A dataset's node ids and class names in the predictions CSV."""

import numpy as np
import pandas as pd

from ld2bench.data.loading import load
from ld2bench.saving.predictions import Predictions
from ld2bench.training.scoring import Scorer


def write_predictions(path, dataset, logits):
    logits = np.array(logits, np.float32)
    Predictions(dataset, dataset.split(0, 0), logits, Scorer("accuracy")).write_file(path)


def test_predictions_contain_escaped_source_ids_and_class_names(write_files, tmp_path):
    node_table = 'id,label,split\n@a,=1+1,train\n"b,2",x,val\nc,x,test\nd,,\n'
    dataset = load(write_files({"nodes.csv": node_table, "edges.csv": "u,v\nc,d\n"}))
    logits = [[np.log(3), 0], [0, np.log(3)], [200, 0], [0, 200]]
    path = tmp_path / "predictions.csv"
    write_predictions(path, dataset, logits)
    assert pd.read_csv(path, keep_default_na=False).round(6).to_dict("list") == {
        "node": ["'@a", "b,2", "c", "d"],
        "split": ["train", "val", "test", ""],
        "label": ["'=1+1", "x", "x", ""],
        "predicted": ["'=1+1", "x", "'=1+1", "x"],
        "p_=1+1": [0.75, 0.25, 1, 0],
        "p_x": [0.25, 0.75, 0, 1],
    }


def test_multilabel_predictions_list_classes_above_threshold(tmp_path):
    dataset = load([(0, 1), (1, 2), (2, 0)], labels=[[1, 1], [0, 1], [0, 0]])
    logits = [[0, 0.4], [2, 2], [-2, -2]]
    path = tmp_path / "predictions.csv"
    write_predictions(path, dataset, logits)
    predictions = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert list(predictions.label) == ["0|1", "1", ""]
    assert list(predictions.predicted) == ["1", "0|1", ""]
