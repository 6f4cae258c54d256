"""What a column's values are: numbers, times, or verdicts such as yes and no."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from starflow.api import NUMBER, Array, Names, as_names, encode, to_numpy

_YES = "true yes like liked up positive accept accepted"
_NO = "false no dislike disliked down negative reject rejected"
NUMERIC = rf"{NUMBER}|\d+,\d+|nan|inf"
VERDICT = "|".join([*_YES.split(), *_NO.split(), r"[-+]?[01]([.,]0*)?"])
DATE = r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d{2,4})([T ].*)?"
TIME = rf"{DATE}|[1-9]\d{{8,9}}(\d{{3}})?([.,]\d+)?"  # or seconds or milliseconds since 1970


def all_are(pattern: str, cells: Sequence[str]) -> bool:
    """Whether there are filled cells, and each of them matches."""
    filled = set(cells) - {""}
    return bool(filled) and all(map(re.compile(pattern, re.IGNORECASE).fullmatch, filled))


def mostly(pattern: str, cells: Sequence[str]) -> bool:
    matches = map(re.compile(pattern, re.IGNORECASE).fullmatch, cells)
    return 2 * sum(map(bool, matches)) >= len(cells)


def as_numbers(column: Names) -> Array:
    """NaN for what is no number. A comma may mark decimals, unless it could mark thousands."""
    distinct, (codes,) = encode([column])
    texts = pc.ascii_lower(pc.utf8_normalize(distinct, "NFKC"))
    for words, number in ((_YES, "1"), (_NO, "0")):
        texts = pc.if_else(pc.is_in(texts, as_names(words.split())), number, texts)
    grouped = pc.match_substring_regex(texts, r"^[+-]?[1-9]\d{0,2},\d{3}$")
    texts = pc.replace_substring(texts, ",", ".", max_replacements=1)
    usable = pc.and_not(pc.match_substring_regex(texts, f"^{NUMBER}$"), grouped)
    return to_numpy(pc.if_else(usable, texts, "nan").cast(pa.float64()))[codes]


def fault_of(text: str, lowest: float) -> str:
    """Why a value is no usable number."""
    if re.fullmatch(r"[+-]?\d{1,3},\d{3}", text):
        return "has a comma that may mark thousands or decimals; remove it"
    (value,) = as_numbers(as_names([text]))
    if np.isnan(value):
        return "is not a number"
    return f"is below {lowest:g}" if value < lowest else "is too large"
