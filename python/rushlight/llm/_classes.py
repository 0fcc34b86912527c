"""Asks the `tokenizers` library which characters its classes hold.

Its patterns, its digits and its normalizing each follow another release of Unicode, and a device's libraries
follow yet others. So a file lists the characters.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

_ITEM = re.compile(r"\\[pP]\{[^}]*\}|\[:\^?\w+:\]|\\.", re.DOTALL)
# Only these planes have characters that decompose or combine.
_NORMALIZED_END = 0x30000


def classes_of(stage: Any) -> dict[str, str]:
    """Those that a part of a tokenizer.json uses, for `Language::classes` in rushlight/language.h."""
    if isinstance(stage, list):
        return {name: listed for part in stage for name, listed in classes_of(part).items()}
    kind = stage["type"] if stage else None
    if kind == "Sequence":
        return classes_of(stage.get("normalizers") or stage.get("pretokenizers"))
    if kind == "Digits":
        return {"Digits": _digits()}
    if kind in ("NFC", "NFD", "NFKC", "NFKD"):
        return {"Normalized": _normalized() + "+"}
    if kind == "ByteLevel" and stage.get("use_regex", True):
        return _classes_in(r"\p{L}\p{N}")
    return _classes_in(stage["pattern"].get("Regex", "")) if kind in ("Split", "Replace") else {}


def _classes_in(regex: str) -> dict[str, str]:
    found = {}
    for item in _ITEM.findall(regex):
        if item in (r"\b", r"\B"):
            word = _matching(r"\w")
            same, other = ("=", "!") if item == r"\B" else ("!", "=")
            found[item] = f"(?<={word})(?{same}{word})|(?<!{word})(?{other}{word})"
            found[f"[{item}]"] = item
        elif item[1] in "wW":
            # In brackets it lacks a few characters, such as ².
            found |= {each: _matching(each) for each in (item, f"[{item}]")}
        elif item[1] in "dD" or len(item) > 2:
            found[item] = _matching(f"[{item}]")
    return {name: listed for name, listed in found.items() if listed}


def _listed(ranges: Iterable[tuple[int, int]]) -> str:
    def shown(code: int) -> str:
        return rf"\x{code:02x}" if code < 0x80 else chr(code)

    listed = "".join(shown(first) + (f"-{shown(last)}" if last > first else "") for first, last in ranges)
    return listed and f"[{listed}]"


def _pieces(splitter: Any) -> list[tuple[int, int]]:
    """The ranges into which it splits all characters. One stands for each empty or private stretch."""
    planes = np.arange(4, 17) << 16
    dense = np.r_[:0xD800, 0xE000:0x40000, 0xE0001:0xE1001]
    codes = np.sort(np.r_[dense, planes, planes + 0xFFFE, 0x110000])
    pieces = splitter.pre_tokenize_str(codes[:-1].astype("<u4").tobytes().decode("utf-32-le"))
    return [(codes[begin], 0xD7FF if codes[end] == 0xE000 else codes[end] - 1) for _, (begin, end) in pieces]


@cache
def _matching(regex: str) -> str:
    from tokenizers import Regex, pre_tokenizers

    try:
        splitter = pre_tokenizers.Split(Regex(f"{regex}++"), "removed", invert=True)
    except Exception:
        # It only looked like a class, as it may in a comment.
        return ""
    return _listed(_pieces(splitter))


@cache
def _digits() -> str:
    from tokenizers import pre_tokenizers

    return _listed(_pieces(pre_tokenizers.Digits())[1::2])


@cache
def _normalized() -> str:
    """The library changes no others, and Unicode promises that later releases treat these alike."""
    from tokenizers import normalizers

    # These marks have the highest and the lowest combining class, so they swap places around any other mark.
    probes = [f"\u0345{chr(code)}\u0334" for code in (*range(1, 0xD800), *range(0xE000, _NORMALIZED_END))]
    results = normalizers.NFKD().normalize_str("\0".join(probes)).split("\0")
    changed = "".join(
        probe + result for probe, result in zip(probes, results, strict=True) if probe != result
    )
    codes = np.array(sorted(map(ord, set(changed))))
    runs = np.split(codes, np.flatnonzero(np.diff(codes) > 1) + 1)
    return _listed((run[0], run[-1]) for run in runs)
