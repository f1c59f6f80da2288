"""A scikit-learn pipeline on the node features. Try it with:

ld2bench run --dataset synth-hetero --model examples/sklearn_model.py --set classifier__alpha=10
"""

from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler

MODEL = Pipeline([("scaler", MaxAbsScaler()), ("classifier", LogisticRegression(max_iter=500))])
MODEL.label = "Logistic regression"
MODEL.search = {"classifier__fit_intercept": [True, False]}
