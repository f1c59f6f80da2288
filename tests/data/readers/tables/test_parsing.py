"""Numbers, dates and vectors in feature columns."""

import numpy as np
import pytest

from ld2bench.errors import InputError

DAY_S = 86_400


@pytest.mark.parametrize(
    ("values", "toml", "expected_differences"),
    [
        (["1,234", *"23456"], '[format]\ndecimal = "."', [-1232, 1, 1, 1, 1]),
        (["1,250", *"23456"], '[format]\ndecimal = ","', [0.75, 1, 1, 1, 1]),
        ([f"0{day}/02/24" for day in range(1, 7)], '[format]\ndate = "%d/%m/%y"', [DAY_S] * 5),
        ([1_700_000_001 + offset for offset in range(6)], None, [1] * 5),
        ([10**18 + offset for offset in range(6)], None, [1] * 5),
        ([f"2024-01-01 00:00:0{second}" for second in range(6)], None, [1] * 5),
    ],
)
def test_parsed_values_preserve_differences(load_column, values, toml, expected_differences):
    features = load_column(values, toml=toml).features
    assert np.diff(features[:, 0]).tolist() == expected_differences


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        (",-3", ",inf", "nodes.csv, row 4, column 'score': 'inf'"),
        (",-3", ",1e99", "row 4, column 'score': '1e99'"),
        (",-3", ",3 or 4", "row 4, column 'score'.*not a number"),
        (",-3", ',"3,5"', "row 4, column 'score'.*not a number"),
        ("02-04", "02-30", "row 6, column 'joined'.*not a date"),
    ],
)
def test_invalid_cell_error_names_row_and_column(
    load_tables, nodes_csv, old_text, new_text, message
):
    with pytest.raises(InputError, match=message):
        load_tables(nodes_csv.replace(old_text, new_text))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,234", *"23456"], "row 2.*decimal or a thousands"),
        (["$1", "$2", "€3"] * 2, r"row 4.*not in \$"),
        (["1%", "2%", "3"] * 2, "row 4.*not in %"),
        (["0,1,1"] * 5 + ["0,1"], "row 7.*not a list of 3 numbers"),
        (["0,1,1"] * 5 + ["0,x,1"], "row 7.*not a list of numbers"),
        (["01/02/2024"] * 6, "row 2.*day or the month first"),
    ],
)
def test_reader_rejects_ambiguous_column(load_column, values, message):
    with pytest.raises(InputError, match=message):
        load_column(values)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["12.5%", "-50 %", "0"], [0.125, -0.5, 0]),
        (["$1,234", "-$2.50", "($3.00)"], [1234, -2.5, -3]),
        (["1.234,50 €", "−2,25 €", "3 €"], [1234.5, -2.25, 3]),
        (["USD 5", "USD 6.5", "7"], [5, 6.5, 7]),
        (["1,234,567", "2,000,000", "3,000,001"], [1234567, 2000000, 3000001]),
    ],
)
def test_formatted_numbers_give_their_values(load_column, values, expected):
    assert load_column(values * 2).features.T.tolist() == [expected * 2]


@pytest.mark.parametrize("template", ["{},{},{}", "[{}, {}, {}]", "[ {}\n {} {} ]", "({}, {}, {})"])
def test_vector_cells_give_one_feature_for_each_element(load_column, template):
    vectors = np.arange(18).reshape(6, 3) / 4 - 1
    features = load_column([template.format(*vector) for vector in vectors]).features
    assert np.array_equal(features, vectors)
