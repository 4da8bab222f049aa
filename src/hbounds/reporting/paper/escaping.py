"""Any text, as LaTeX that pdfLaTeX, XeLaTeX and LuaLaTeX all compile."""

import unicodedata
from functools import cache

_GREEK = {
    letter: "\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_MATHEMATICS = {
    **_GREEK,
    **{letter: "\\" + _GREEK[letter.lower()][1:].capitalize() for letter in "ΓΔΘΛΞΠΣΥΦΨΩ"},
    **{"ℓ": r"\ell", "±": r"\pm", "∞": r"\infty", "≈": r"{\approx}", "−": "-", "→": r"\to"},
    **{"½": r"\frac12", "≤": r"\le", "≥": r"\ge", "≠": r"\ne", "√": r"\surd", "×": r"\times"},
    **{"∑": r"\sum", "∈": r"\in", "∇": r"\nabla", "∂": r"\partial", "‖": r"\|", "′": "'"},
    **{"ϵ": r"\epsilon", "ϕ": r"\phi", "∗": "*", "⋅": r"\cdot", "✗": r"\times"},
}
_ESCAPES = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    **{sign: "{" + sign + "}" for sign in "[]*-`'"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{"–": "--", "“": "``", "”": "''", "†": r"\dag{}"},
    **{sign: f"${command}$" for sign, command in _MATHEMATICS.items()},
}
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}


def escape(text: str) -> str:
    return "".join(map(_escaped, unicodedata.normalize("NFC", text)))


@cache
def _escaped(sign: str) -> str:
    """Where pdfLaTeX has no glyph, it prints the code point."""
    if sign in _ESCAPES or not sign.isprintable():
        return _ESCAPES.get(sign, " ")
    if command := _SCRIPTS.get(unicodedata.decomposition(sign).partition(" ")[0]):
        return f"{command}{{{escape(unicodedata.normalize('NFKC', sign))}}}"
    if sign < "\u0100":
        return sign
    in_pdflatex = rf"\ifcsname u8:\detokenize{{{sign}}}\endcsname {sign}\else U+{ord(sign):04X}\fi"
    return rf"{{\ifdefined\Umathchar {sign}\else{in_pdflatex}\fi}}"
