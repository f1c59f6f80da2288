"""Reported statistics, compared with pandas and SciPy on the exported rows."""

import numpy as np
import pytest
from helpers.records import make_dataset, make_grid, make_record, make_runs
from helpers.report_tables import build_table, get_texts, join_notes, read_values
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ld2bench.reporting.export import frame
from ld2bench.reporting.sections import build_sections
from ld2bench.reporting.statistics import (
    apply_holm_correction,
    compute_critical_difference,
    compute_friedman_p_value,
    find_cliques,
    find_pareto_front,
    rank_models,
)

MODELS = ["mlp", "sgc", "gcn", "linkx", "mine"]
DATASETS = [make_dataset(name) for name in "abc"]


@pytest.mark.integration
@given(seed=st.integers(0, 10**6), run_count=st.integers(2, 6))
def test_means_sds_and_ranks_match_pandas(seed, run_count):
    records = make_grid(MODELS, DATASETS, run_count, seed)
    records += [make_record("acm", status="oom", dataset=dataset) for dataset in DATASETS]
    records += [make_record("link", status="timeout", dataset=DATASETS[0])]
    records += [
        record
        for dataset in DATASETS[1:]
        for record in make_runs("link", [0.6] * run_count, dataset)
    ]
    rows = frame(records).assign(
        model=lambda rows: rows.model.str.upper(), score=lambda rows: 100 * rows.score
    )
    pooled = rows.groupby(["model", "dataset"]).score
    actual = read_values(build_table(records, "scores")).loc[sorted(set(rows.model))]
    for name, expected in (("mean", pooled.mean()), ("sd", pooled.std())):
        columns = [f"{dataset.name} {name}" for dataset in DATASETS]
        np.testing.assert_allclose(actual[columns], expected.unstack(), atol=1e-8)
    ranks = pooled.mean().unstack().rank(ascending=False, na_option="bottom").mean(axis=1)
    np.testing.assert_allclose(actual["Rank"], ranks)


@pytest.mark.integration
@given(seed=st.integers(0, 10**6), run_count=st.integers(4, 8))
def test_paired_p_values_match_scipy(seed, run_count):
    records = make_grid(MODELS, DATASETS, run_count, seed)[1:]  # one run is unpaired
    actual = read_values(build_table(records, "tests"), key_count=2)
    for name, rows in frame(records).groupby("dataset"):
        scores = rows.pivot(index=["seed", "run"], columns="model", values="score")
        best = scores.dropna(axis=1).mean().idxmax()  # among the models with every split
        p = scores.drop(columns=best).apply(
            lambda column, reference: stats.ttest_rel(column, reference, nan_policy="omit").pvalue,
            reference=scores[best],
        )
        p = p.sort_values().rename(str.upper)
        corrected = (p * np.arange(len(p), 0, -1)).cummax().clip(upper=1)
        assert set(actual.loc[name, "Best"]) == {best.upper()}
        np.testing.assert_allclose(actual.loc[name].loc[p.index, "p"], p, rtol=1e-8)
        np.testing.assert_allclose(
            actual.loc[name].loc[p.index, "Corrected p"], corrected, rtol=1e-8
        )


def test_holm_correction_matches_worked_example():
    assert apply_holm_correction([0.01, 0.04, None, 0.03, 0.005]) == pytest.approx(
        [0.03, 0.06, None, 0.06, 0.02]
    )


def test_ranking_preserves_ties_despite_rounding_error():
    records = (
        make_runs("mlp", [0.1, 0.7]) + make_runs("sgc", [0.4, 0.4]) + make_runs("gcn", [0.3, 0.5])
    )
    assert set(rank_models(build_sections(records)[0]).average_ranks.values()) == {2}


def test_p_value_is_omitted_for_few_pairs_or_constant_differences():
    records = (
        make_runs("linkx", [0.8, 0.9, 0.7])
        + make_runs("mlp", [0.5, 0.4])
        + make_runs("sgc", [0.7, 0.8, 0.6])
    )
    table = build_table(records, "tests")
    rows = get_texts(table, key_count=2).values()
    assert [(row["p"], row["Verdict"]) for row in rows] == [
        ("–", "too few pairs"),
        ("–", "zero variance"),
    ]
    assert "not significant does not mean equal" in join_notes(table)


@pytest.mark.parametrize(("official_splits", "pair_count"), [(0, 6), (1, 6), (3, 3), (10, 3)])
def test_runs_on_same_official_split_form_one_pair(official_splits, pair_count):
    dataset = make_dataset(official_splits=official_splits)
    rng = np.random.default_rng(0)
    scores = {"mlp": rng.uniform(0.4, 0.5, (2, 3)), "sgc": rng.uniform(0.6, 0.7, (2, 3))}
    records = [
        record
        for model in scores
        for seed in (0, 1)
        for record in make_runs(model, scores[model][seed], dataset, seed=seed)
    ]
    [row] = read_values(build_table(records, "tests")).itertuples()
    samples = [
        values.ravel() if pair_count == 6 else values.mean(axis=0) for values in scores.values()
    ]
    assert (row.Pairs, row.p) == (pair_count, pytest.approx(stats.ttest_rel(*samples).pvalue))


def test_friedman_p_value_matches_scipy():
    records = make_grid(MODELS, DATASETS, 2)
    means = frame(records).pivot_table("score", "model", "dataset").to_numpy()
    expected = stats.friedmanchisquare(*means).pvalue
    assert compute_friedman_p_value(rank_models(build_sections(records)[0])) == pytest.approx(
        expected
    )


def test_critical_difference_matches_demsar_example():
    # Demšar (2006) compares four classifiers on fourteen datasets.
    assert compute_critical_difference(4, 14) == pytest.approx(1.25, abs=0.005)


def test_find_cliques_returns_maximal_intervals():
    assert find_cliques([1.0, 1.5, 2.5, 2.6, 5.0], 1.2) == [(1.0, 1.5), (1.5, 2.6)]


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=12))
def test_pareto_front_equals_non_dominated_points(points):
    expected = {
        p for p in points if not any(q != p and q[0] <= p[0] and q[1] >= p[1] for q in points)
    }
    assert find_pareto_front(points) == sorted(expected)
