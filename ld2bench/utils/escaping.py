"""Escaping of user-provided text for markdown, LaTeX and CSV."""

import re
import unicodedata

_CONTROL_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")

# Match only characters that can start markup, because the markdown is also read unrendered.
_MARKDOWN_PATTERN = re.compile(
    r"""[\\`\[<|&$~]
    | \*(?=\S)
    | (?<![^\W_])_ | _(?![^\W_])
    | (?<!\S)\#""",
    re.VERBOSE,
)

_LATEX_REPLACEMENTS = {
    **{character: "\\" + character for character in "&%#_{}"},
    # Without braces, a preceding \\ would parse these as its arguments.
    **{character: "{" + character + "}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "$": r"$\$$",  # the text-mode symbol is a bitmap glyph in a minimal TeX installation
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "²": r"\textsuperscript{2}",
    "³": r"\textsuperscript{3}",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "–": "--",
    "—": "---",
    "’": "'",
    "…": r"\dots{}",
    **{
        unicodedata.lookup(f"greek small letter {name.replace('lambda', 'lamda')}"): f"$\\{name}$"
        for name in ("alpha", "beta", "gamma", "delta", "epsilon", "theta", "lambda", "mu", "sigma")
    },
}
# A letter in NFD form with an accent that every LaTeX font encoding supports.
_ACCENTED_LETTER_PATTERN = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")


def replace_control_characters(text: str) -> str:
    """Replace line breaks and terminal control characters with spaces."""
    return _CONTROL_PATTERN.sub(" ", text)


def format_code_point(character: str) -> str:
    """Return the placeholder, e.g. "(U+4E2D)", for a `character` that the font lacks."""
    return f"(U+{ord(character):04X})"


def escape_spreadsheet(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER_PATTERN.fullmatch(text):
        return "'" + text
    return text


def escape_markdown(text: str) -> str:
    """Escape inline markup in `text`."""
    return _MARKDOWN_PATTERN.sub(r"\\\g<0>", replace_control_characters(text))


def escape_markdown_line(text: str) -> str:
    """Escape `text` for the start of a line, where it could also open a list, quote or rule."""
    return re.sub(r"^(\d+(?=[.)])|(?=[-+*=>]))", r"\1\\", escape_markdown(text).lstrip())


def escape_latex(text: str) -> str:
    """Escape `text` for pdflatex, without requiring any package."""
    text = unicodedata.normalize("NFC", replace_control_characters(text))
    # Break the ligatures --, '' and ,, with a NUL marker that becomes {} after escaping.
    text = re.sub(r"([-',])(?=\1)", "\\1\0", text)
    return "".join(map(_escape_latex_character, text)).replace("\0", "{}")


def _escape_latex_character(character: str) -> str:
    if character in _LATEX_REPLACEMENTS:
        return _LATEX_REPLACEMENTS[character]
    if character.isascii() or character in "ßæÆøØłŁœŒ":
        return character
    decomposed = unicodedata.normalize("NFD", character)
    if character < "\u0180" and _ACCENTED_LETTER_PATTERN.fullmatch(decomposed):
        return character
    return format_code_point(character)
