"""A scikit-learn instance, from the search to a prediction of its saved model."""

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ld2bench


def test_tuned_pipeline_instance_predicts_from_its_saved_model(easy_dataset, tmp_path):
    classifier = make_pipeline(FunctionTransformer(lambda rows: 2 * rows), LogisticRegression())
    frame = ld2bench.run(
        easy_dataset,
        classifier,
        runs=1,
        tune=2,
        out=tmp_path,
        save_predictions=True,
        save_models=True,
    )
    assert frame[["model", "status"]].to_numpy().tolist() == [["LogisticRegressionPipeline", "ok"]]
    (directory,) = tmp_path.glob("models/*LogisticRegressionPipeline*")
    (path,) = tmp_path.glob("predictions/*LogisticRegressionPipeline*")
    actual = ld2bench.predict(directory, easy_dataset, model=classifier)
    pd.testing.assert_series_equal(actual.p_0, pd.read_csv(path).p_0, check_dtype=False, atol=1e-5)
