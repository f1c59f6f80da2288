import pytest

from ld2bench.cli.parsing import parse_assignments, parse_sweeps, parse_variants
from ld2bench.errors import InputError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("16,32", [16, 32]),
        ("1e-3, 0.1,", [0.001, 0.1]),
        ("auto,128,true", ["auto", 128, True]),
        ('["a", "b"],["a"]', [["a", "b"], ["a"]]),
        ('"a,b","a"', ["a,b", "a"]),
    ],
)
def test_parse_sweeps_reads_values(text, expected):
    assert parse_sweeps([f"ld2.key={text}"]) == {"ld2.key": expected}


def test_parse_sweeps_joins_repeated_key():
    assert parse_sweeps(["lr=0.1", "lr=0.2,0.3"]) == {"lr": [0.1, 0.2, 0.3]}


@pytest.mark.parametrize("parse", [parse_assignments, parse_sweeps, parse_variants])
@pytest.mark.parametrize("argument", ["key", "key=", "=value"])
def test_parser_rejects_incomplete_pair(parse, argument):
    with pytest.raises(InputError, match=f"got '{argument}'"):
        parse([argument])


def test_parse_variants_rejects_name_with_two_models():
    with pytest.raises(InputError, match="must name one model"):
        parse_variants(["a=mlp", "a=sgc"])
