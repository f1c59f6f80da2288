import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from ld2bench.utils.escaping import escape_latex, escape_markdown_line, replace_control_characters


def test_control_characters_become_spaces():
    assert replace_control_characters("a\nb\x1bc\u2028d") == "a b c d"


@given(st.text("a1.)-+*=>#_`[]<&\\ ", min_size=1).map(str.strip).filter(bool))
def test_escaped_markdown_line_parses_as_literal_paragraph(text):
    tokens = MarkdownIt().parse(escape_markdown_line(text))
    assert [token.type for token in tokens] == ["paragraph_open", "inline", "paragraph_close"]
    assert [(token.type, token.content) for token in tokens[1].children] == [("text", text)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("a_b 5%", r"a\_b 5\%"), ("a--b", "a-{}-b"), ("e\u0301", "é"), ("中", "(U+4E2D)")],
)
def test_escape_latex_emits_pdflatex_compatible_text(text, expected):
    assert escape_latex(text) == expected
