"""Reading data with the fitted encoding of another dataset."""

from itertools import count

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from ld2bench.data.deriving import derive
from ld2bench.data.encoding import DatasetEncoding
from ld2bench.data.loading import load, load_with_encoding
from ld2bench.data.node_ids import match_node_ids
from ld2bench.errors import InputError

NODE_COUNT = 60
RING = np.column_stack([np.arange(NODE_COUNT), np.roll(np.arange(NODE_COUNT), -1)])


@pytest.fixture
def accounts():
    rng = np.random.default_rng(0)
    dates = pd.date_range("2024-01-01", periods=NODE_COUNT)
    return pd.DataFrame(
        {
            "account_id": [f"a{index:02}" for index in range(NODE_COUNT)],
            "label": rng.choice(["fraud", "honest"], NODE_COUNT, p=[0.3, 0.7]),
            "amount": rng.lognormal(3, 1, NODE_COUNT).round(2),
            "age": np.where(np.arange(NODE_COUNT) % 7, rng.integers(20, 40, NODE_COUNT), np.nan),
            "city": rng.choice(["Oslo", "Lyon", "Köln"], NODE_COUNT),
            "opened": dates.strftime("%d/%m/%Y"),
            "active": rng.choice(["yes", "no"], NODE_COUNT),
            "note": [f"text {chr(65 + index % 26) * (index + 1)}" for index in range(NODE_COUNT)],
        }
    )


@pytest.fixture
def transfers(accounts):
    ids = accounts["account_id"].to_numpy()
    return pd.DataFrame({"payer": ids[RING[:, 0]], "payee": ids[RING[:, 1]]})


@pytest.fixture
def write_tables(write_files):
    call_indices = count()

    def write_tables(nodes, edges, **csv_options):
        frames = {"nodes.csv": nodes, "edges.csv": edges}
        files = {name: frame.to_csv(index=False, **csv_options) for name, frame in frames.items()}
        return write_files(files, f"tables-{next(call_indices)}")

    return write_tables


@pytest.fixture
def trained(accounts, transfers, write_tables):
    return load(write_tables(accounts, transfers), directed=True)


@pytest.fixture
def reload_tables(trained, transfers, write_tables):
    """Return a function that reads tables with the encoding of `trained`."""

    def reload_tables(nodes, edges=transfers, dataset=trained, **csv_options):
        return load_with_encoding(write_tables(nodes, edges, **csv_options), get_encoding(dataset))

    return reload_tables


def get_encoding(dataset):
    return DatasetEncoding.model_validate_json(dataset.read_encoding().model_dump_json())


def get_features(dataset):
    matrix = dataset.features.toarray() if sparse.issparse(dataset.features) else dataset.features
    names = dataset.read_encoding().get_feature_names()
    return pd.DataFrame(np.array(matrix), dataset.read_node_ids(), names)


def assert_same_inputs(actual, expected):
    pd.testing.assert_frame_equal(get_features(actual), get_features(expected), check_exact=True)
    assert sparse.issparse(actual.features) == sparse.issparse(expected.features)
    assert actual.manifest.class_names == expected.manifest.class_names
    assert actual.info.positive_index == expected.info.positive_index
    for name in ("indptr", "indices", "edge_weights", "edge_types"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


def test_encoding_names_and_types_describe_features(trained):
    encoding = trained.read_encoding()
    assert list(zip(encoding.get_feature_names(), encoding.get_feature_types(), strict=True)) == [
        ("amount", "number"),
        ("age", "number"),
        ("age is missing", "missing"),
        ("city=köln", "category"),
        ("city=lyon", "category"),
        ("city=oslo", "category"),
        ("opened", "number"),
        ("active", "number"),
    ]


def test_encoding_contains_no_node_id_or_path(trained, tmp_path):
    content = trained.read_encoding().model_dump_json()
    assert "a07" not in content
    assert tmp_path.name not in content


@pytest.mark.parametrize(
    "csv_options", [{}, {"sep": "\t"}, {"sep": ";", "decimal": ","}], ids=["comma", "tab", "german"]
)
def test_order_case_and_separator_do_not_change_inputs(
    trained, accounts, transfers, reload_tables, csv_options
):
    nodes = accounts.assign(city=accounts["city"].str.upper(), label=accounts["label"].str.title())
    nodes, edges = (
        frame.sample(frac=1, random_state=0).iloc[:, ::-1].rename(columns=str.upper)
        for frame in (nodes, transfers)
    )
    dataset = reload_tables(nodes, edges, **csv_options)
    assert_same_inputs(dataset, trained)
    np.testing.assert_array_equal(dataset.labels, trained.labels)
    assert dataset.manifest.notes == []


def test_pandas_tables_match_encoding_of_files(trained, accounts, transfers):
    nodes = accounts.assign(opened=pd.to_datetime(accounts["opened"], dayfirst=True))
    assert_same_inputs(load_with_encoding(transfers, get_encoding(trained), nodes=nodes), trained)


@pytest.mark.parametrize("rows", [slice(0, 2), slice(1, 6), slice(40, 45)])
def test_features_of_row_do_not_depend_on_other_rows(
    trained, accounts, transfers, reload_tables, rows
):
    # The first twelve dates could also be read with the month first.
    dataset = reload_tables(accounts[rows], transfers[rows][:-1])
    pd.testing.assert_frame_equal(get_features(dataset), get_features(trained)[rows])


def test_new_node_gets_fitted_median_and_no_unseen_category(trained, accounts, reload_tables):
    row = {"account_id": "a-new", "city": "Bern", "opened": "01/03/2024", "active": "yes"}
    dataset = reload_tables(pd.concat([accounts, pd.DataFrame([row])]))
    features, expected = get_features(dataset), get_features(trained)
    pd.testing.assert_frame_equal(features.drop("a-new"), expected)
    medians = accounts[["amount", "age"]].quantile(0.5, interpolation="lower").tolist()
    opened = expected["opened"].iloc[-1] + 86_400
    assert features.loc["a-new"].tolist() == pytest.approx([*medians, 1, 0, 0, 0, opened, 1])
    assert "'amount' was complete" in dataset.manifest.notes[0]
    assert "in 1 of 61 rows: 'bern'" in dataset.manifest.notes[1]
    indices = match_node_ids(dataset.read_node_ids(), trained.read_node_ids())
    assert indices.tolist() == [-1, *range(NODE_COUNT)]


@pytest.mark.parametrize("labels", [None, "", "unknown"])
def test_labels_are_optional(trained, accounts, reload_tables, labels):
    nodes = accounts.drop(columns="label") if labels is None else accounts.assign(label=labels)
    dataset = reload_tables(nodes)
    assert_same_inputs(dataset, trained)
    assert (dataset.labels == -1).all()
    assert dataset.manifest.notes == []


def test_unseen_class_is_unlabeled_with_note(accounts, reload_tables):
    dataset = reload_tables(accounts.assign(label=["honest", "closed"] * 30))
    assert dataset.labels[:2].tolist() == [1, -1]
    assert dataset.manifest.notes == ["Labels that the training data lacks are ignored: 'closed'."]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"age": None, "city": None}, "lacks feature columns of the training data: 'age', 'city'"),
        ({"account_id": None}, "Unknown column 'account_id'"),
        ({"amount": "high"}, "row 2, column 'amount': 'high' is not a number"),
        ({"amount": "2024-01-01"}, "column 'amount': '2024-01-01' is not a number"),
        ({"amount": ["1", "2", "#DIV/0!"] * 20}, r"row 4, .* is not a number .* Correct it\.$"),
        ({"opened": 45_000}, "column 'opened': '45000' is not a date"),
    ],
)
def test_missing_or_retyped_column_is_rejected(accounts, reload_tables, columns, message):
    nodes = accounts.assign(**columns).dropna(axis=1, how="all")
    with pytest.raises(InputError, match=message):
        reload_tables(nodes)


def test_repeated_feature_column_is_rejected(accounts, reload_tables):
    with pytest.raises(InputError, match="2 columns named 'amount'"):
        reload_tables(pd.concat([accounts, accounts["amount"] * 2], axis=1))


def test_other_currency_is_rejected(accounts, transfers, write_tables, reload_tables):
    dataset = load(write_tables(accounts.assign(amount="$5"), transfers))
    with pytest.raises(InputError, match=r"'€5' is not in \$"):
        reload_tables(accounts.assign(amount="€5"), dataset=dataset)


def test_fitted_decimal_separator_resolves_ambiguous_number(
    accounts, transfers, write_tables, reload_tables
):
    dataset = load(write_tables(accounts.assign(amount="1.234,5"), transfers, sep=";"))
    reloaded = reload_tables(accounts.assign(amount="1.234"), dataset=dataset, sep=";")
    assert (get_features(reloaded)["amount"] == 1234).all()


@pytest.mark.parametrize(
    ("training_values", "value", "expected"),
    [(["10", "20"], "20.0", [0, 1]), (["A", "b"], "B", [0, 1]), (["A", "a"], "a", [0, 1])],
)
def test_declared_category_matches_other_spelling(
    accounts, transfers, write_tables, reload_tables, training_values, value, expected
):
    directory = write_tables(accounts.assign(city=training_values * 30), transfers)
    dataset = load(directory, columns={"categorical": ["city"]})
    features = get_features(reload_tables(accounts.assign(city=value), dataset=dataset))
    assert features.filter(like="city=").iloc[0].tolist() == expected


def test_inductive_encoding_reproduces_categories_outside_training(
    accounts, transfers, write_tables, reload_tables
):
    nodes = accounts.assign(
        split=np.repeat(["train", "val", "test"], 20), city=["A", "B"] * 10 + ["a"] * 40
    )
    dataset = load(
        write_tables(nodes, transfers), inductive=True, columns={"categorical": ["city"]}
    )
    reloaded = reload_tables(nodes, dataset=dataset)
    assert_same_inputs(reloaded, dataset)


def test_vector_width_is_checked(accounts, transfers, write_tables, reload_tables):
    dataset = load(write_tables(accounts.assign(amount="[1, 2, 3]"), transfers))
    reloaded = reload_tables(accounts.assign(amount="1,2,3"), dataset=dataset)
    assert_same_inputs(reloaded, dataset)
    with pytest.raises(InputError, match="is not a list of 3 numbers, as in the training data"):
        reload_tables(accounts.assign(amount="[1, 2]"), dataset=dataset)


def test_sparse_vectors_keep_fitted_width(accounts, transfers, write_tables, reload_tables):
    name = "words(feature_amount:4)"
    dataset = load(write_tables(accounts.assign(**{name: "0,3"}), transfers))
    for cell, expected in {"1": [0, 1, 0, 0], "2,9": [0, 0, 1, 0]}.items():
        features = get_features(reload_tables(accounts.assign(**{name: cell}), dataset=dataset))
        assert features.iloc[0, -4:].tolist() == expected


@pytest.fixture
def described_directory(accounts, transfers, write_files):
    description = """
        split_by = "opened"
        files = {nodes = "accounts.csv", edges = "transfers.csv"}
        columns = {label = "status", ignore = ["note"], categorical = ["city"]}
    """
    files = {
        "accounts.csv": accounts.rename(columns={"label": "status"}).to_csv(index=False),
        "transfers.csv": transfers.to_csv(index=False),
    }
    return write_files(files | {"bank.toml": description})


@pytest.mark.parametrize("file_name", ["accounts.csv", "Accounts.CSV", "accounts.parquet"])
def test_directory_inherits_file_and_column_names(described_directory, file_name):
    dataset = load(described_directory / "bank.toml")
    path = (described_directory / "accounts.csv").rename(described_directory / file_name)
    if path.suffix == ".parquet":
        pd.read_csv(path).to_parquet(path)
    reloaded = load_with_encoding(described_directory, get_encoding(dataset))
    assert_same_inputs(reloaded, dataset)
    np.testing.assert_array_equal(reloaded.labels, dataset.labels)


@pytest.mark.parametrize("split_name", ["", "new"])
def test_split_column_is_not_read(accounts, transfers, write_tables, reload_tables, split_name):
    dataset = load(write_tables(accounts.assign(split=["train", "val", "test"] * 20), transfers))
    assert_same_inputs(reload_tables(accounts.assign(split=split_name), dataset=dataset), dataset)


@pytest.mark.parametrize("name", ["age", "city"])
def test_empty_feature_column_gets_note(accounts, reload_tables, name):
    dataset = reload_tables(accounts.assign(**{name: ""}))
    assert dataset.manifest.notes == [f"Column {name!r} is empty."]


def test_description_may_name_absent_columns(described_directory):
    dataset = load(described_directory / "bank.toml")
    path = described_directory / "accounts.csv"
    pd.read_csv(path).drop(columns=["status", "note", "opened"]).to_csv(path, index=False)
    reloaded = load_with_encoding(described_directory / "bank.toml", get_encoding(dataset))
    assert_same_inputs(reloaded, dataset)


def test_label_table_is_optional(accounts, transfers, write_files):
    frames = {
        "features.csv": accounts.drop(columns="label"),
        "labels.csv": accounts[["account_id", "label"]],
        "edges.csv": transfers,
    }
    directory = write_files({name: frame.to_csv(index=False) for name, frame in frames.items()})
    dataset = load(directory)
    (directory / "labels.csv").unlink()
    assert_same_inputs(load_with_encoding(directory, get_encoding(dataset)), dataset)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"label": np.arange(60) ** 2 % 47 / 2}, {"quantiles": 3}),
        ({"label": ["a|b", "c", "b"] * 20}, {"columns": {"label_separator": "|"}}),
        ({"p": [0, 1, 1] * 20, "q": [1, 1, 0] * 20}, {"columns": {"label": ["q", "p"]}}),
        ({"p": [0, 1, 1] * 20, "q": [1, 0, 0] * 20}, {"columns": {"label": ["q", "p"]}}),
        ({"label": [7, -1, 3] * 20}, {}),
    ],
    ids=["quantiles", "lists", "multilabel", "one-hot", "integers"],
)
def test_labels_of_subset_keep_fitted_classes(
    accounts, transfers, write_tables, reload_tables, columns, options
):
    nodes = accounts.assign(**columns)
    dataset = load(write_tables(nodes, transfers), **options)
    reloaded = reload_tables(nodes[:2], transfers[:1], dataset=dataset)
    np.testing.assert_array_equal(reloaded.labels, dataset.labels[:2])
    unlabeled = reload_tables(nodes.drop(columns=list(columns)), dataset=dataset)
    assert unlabeled.labels.shape == dataset.labels.shape
    assert not unlabeled.labeled_mask.any()


@pytest.fixture
def typed_dataset(accounts, transfers, write_tables):
    edges = transfers.assign(type=["card", "wire"] * 30, weight=2)
    return load(write_tables(accounts, edges))


def test_edge_types_keep_fitted_codes(typed_dataset, accounts, transfers, reload_tables):
    edges = transfers[:3].assign(type=["WIRE", "cash", "wire"], weight=1)
    dataset = reload_tables(accounts, edges, dataset=typed_dataset)
    assert dataset.manifest.edge_type_names == ["card", "wire", "cash"]
    assert dataset.edge_types.tolist() == [1, 1, 2, 2, 1, 1]
    assert "lacks the edge types 'cash'" in dataset.manifest.notes[0]


@pytest.mark.parametrize("name", ["type", "weight"])
def test_missing_edge_column_is_rejected(typed_dataset, accounts, transfers, reload_tables, name):
    edges = transfers.assign(type="card", weight=1).drop(columns=name)
    with pytest.raises(InputError, match=f"Unknown column '{name}'"):
        reload_tables(accounts, edges, dataset=typed_dataset)


def test_edge_columns_that_training_lacked_are_ignored(trained, accounts, transfers, reload_tables):
    edges = transfers.assign(type=["card", "wire"] * 30, weight=2)
    assert_same_inputs(reload_tables(accounts, edges), trained)


@pytest.fixture
def matrix():
    """Return features whose first column needs an offset in float32."""
    rng = np.random.default_rng(0)
    return np.column_stack([1.7e9 + np.arange(NODE_COUNT), rng.random((NODE_COUNT, 2))])


@pytest.mark.parametrize("convert", [np.asarray, sparse.coo_array])
def test_matrix_keeps_fitted_offsets(matrix, convert):
    dataset = load(RING, features=matrix, labels=np.arange(NODE_COUNT) % 3)
    reloaded = load_with_encoding(RING[:4], get_encoding(dataset), features=convert(matrix[:5]))
    np.testing.assert_array_equal(reloaded.features, dataset.features[:5])
    assert reloaded.features[:, 0].tolist() == [-29, -28, -27, -26, -25]


def test_matrix_keeps_fitted_sparsity():
    dataset = load(RING, features=np.eye(NODE_COUNT), labels=np.arange(NODE_COUNT) % 3)
    reloaded = load_with_encoding(RING, get_encoding(dataset), features=np.ones((60, 60)))
    assert sparse.issparse(reloaded.features)


def test_wrong_feature_count_is_rejected(matrix):
    encoding = get_encoding(load(RING, features=matrix, labels=np.arange(NODE_COUNT) % 3))
    with pytest.raises(InputError, match="feature count must be 3, as in the training data; got 2"):
        load_with_encoding(RING, encoding, features=matrix[:, :2])


def test_split_feature_is_removed_from_matrix(matrix):
    dataset = load(RING, features=matrix, labels=np.arange(NODE_COUNT) % 3, split_by=0)
    assert_same_inputs(load_with_encoding(RING, get_encoding(dataset), features=matrix), dataset)


def test_degree_features_are_recomputed():
    encoding = get_encoding(load(RING[:-1], labels=np.arange(NODE_COUNT) % 3))
    dataset = load_with_encoding([(0, 1), (0, 2), (0, 3)], encoding)
    assert dataset.features[:, 0].tolist() == pytest.approx(np.log1p([3, 1, 1, 1]))


def test_array_file_without_labels_keeps_fitted_array_names(matrix, tmp_path):
    arrays = {"links": RING, "values": matrix}
    np.savez(tmp_path / "train.npz", y=np.arange(NODE_COUNT) % 3, **arrays)
    np.savez(tmp_path / "new.npz", **arrays)
    dataset = load(tmp_path / "train.npz", keys={"edges": "links", "features": "values"})
    assert_same_inputs(load_with_encoding(tmp_path / "new.npz", get_encoding(dataset)), dataset)


def test_table_and_matrix_encodings_are_not_interchangeable(trained, accounts, transfers, matrix):
    with pytest.raises(InputError, match="must be a node table with the columns 'amount'"):
        load_with_encoding(RING, get_encoding(trained), features=np.ones((NODE_COUNT, 8)))
    encoding = get_encoding(load(RING, features=matrix, labels=np.arange(NODE_COUNT) % 3))
    with pytest.raises(InputError, match="must be a matrix, as in the training data"):
        load_with_encoding(transfers, encoding, nodes=accounts)


def test_prepared_dataset_with_equal_encoding_is_reused(trained):
    dataset = load_with_encoding(derive(trained, "copy"), get_encoding(trained))
    assert_same_inputs(dataset, trained)


def test_prepared_dataset_with_other_encoding_is_rejected(trained, accounts, transfers):
    other = load(transfers[:39], nodes=accounts[:40], directed=True)
    with pytest.raises(InputError, match="already prepared, with another feature encoding"):
        load_with_encoding(other, get_encoding(trained))


def test_generated_graph_accepts_encoding_of_another_scale():
    encoding = get_encoding(load("synth-binary", scale=0.1))
    dataset = load_with_encoding("synth-binary", encoding, scale=0.2)
    assert_same_inputs(dataset, load("synth-binary", scale=0.2))


def test_paper_protocol_repeats_node_filter(accounts, transfers, write_tables):
    directory = write_tables(accounts, transfers[:40])
    dataset = load(directory, protocol="paper")
    encoding = get_encoding(dataset)
    assert_same_inputs(load_with_encoding(directory, encoding, protocol="paper"), dataset)
    pd.testing.assert_frame_equal(
        get_features(load_with_encoding(directory, encoding))[:41], get_features(dataset)
    )


def test_integer_ids_match_their_text():
    ids = np.array(["10", "7", "x"], dtype=object)
    assert match_node_ids(ids, np.array([7, 8, 10])).tolist() == [2, 0, -1]
