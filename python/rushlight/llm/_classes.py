"""Asks the `tokenizers` library which characters its classes hold.

Its patterns, its digits and its normalizing each follow another release of Unicode, and a device's libraries
follow yet others. So a file lists the characters.
"""

import base64
import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

_ITEM = re.compile(r"\\[pP]\{[^}]*\}|\[:\^?\w+:\]|\\.", re.DOTALL)
# Only these planes have characters that decompose or combine.
_NORMALIZED_END = 0x30000
_BUILT_IN = {
    "BertNormalizer": ["Controls", "Chinese", "Normalized", "Accents", "Lowercase"],
    "BertPreTokenizer": ["Punctuation"],
    "Digits": ["Digits"],
    "Lowercase": ["Lowercase"],
    "Punctuation": ["Punctuation"],
    "StripAccents": ["Marks"],
    "Whitespace": ["Word"],
} | {form: ["Normalized"] for form in ("NFC", "NFD", "NFKC", "NFKD")}


def classes_of(stage: Any) -> dict[str, str]:
    """Those that a part of a tokenizer.json uses, for `Language::classes` in rushlight/language.h."""
    if isinstance(stage, list):
        return {name: listed for part in stage for name, listed in classes_of(part).items()}
    kind = stage["type"] if stage else None
    if kind == "Sequence":
        return classes_of(stage.get("normalizers") or stage.get("pretokenizers"))
    if kind in _BUILT_IN:
        return {name: _built_in(name) for name in _BUILT_IN[kind]}
    if kind == "Precompiled":
        return {"Clusters": _clusters(stage["precompiled_charsmap"] or "")}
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


@cache
def _codes() -> Any:
    """All characters, and one beyond them. One stands for each empty or private stretch."""
    planes = np.arange(4, 17) << 16
    return np.sort(np.r_[:0xD800, 0xE000:0x40000, 0xE0001:0xE1001, planes, planes + 0xFFFE, 0x110000])


def _characters() -> str:
    return str(_codes()[:-1].astype("<u4").tobytes().decode("utf-32-le"))


def _ranges(places: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    codes = _codes()
    return [(codes[begin], 0xD7FF if codes[end] == 0xE000 else codes[end] - 1) for begin, end in places]


def _pieces(splitter: Any) -> list[tuple[int, int]]:
    """The ranges into which it splits all characters."""
    return _ranges(place for _, place in splitter.pre_tokenize_str(_characters()))


def _chosen(flags: Any) -> str:
    return _listed(_ranges(np.flatnonzero(np.diff(np.r_[0, flags, 0])).reshape(-1, 2)))


def _results(normalizer: Any, form: str = "{}") -> list[str]:
    """What it makes of each character, in some text."""
    # No normalizer changes this one, or makes it of another.
    mark = "\u2603"
    results: list[str] = normalizer.normalize_str(
        mark.join(map(form.format, _characters().replace(mark, "a")))
    ).split(mark)
    results[ord(mark)] = normalizer.normalize_str(form.format(mark))
    return results


def _changed(normalizer: Any, test: Callable[[str], bool]) -> str:
    return _chosen([test(result) for result in _results(normalizer)])


def _joining(splitter: Any, neighbour: str) -> Any:
    """For each character, whether it is in one piece with its neighbours."""
    text = neighbour + neighbour.join(_characters()) + neighbour
    flags = np.zeros(len(text), bool)
    for _, (begin, end) in splitter.pre_tokenize_str(text):
        flags[begin:end] = end - begin > 1
    return flags[1::2]


@cache
def _built_in(name: str) -> str:
    from tokenizers import normalizers, pre_tokenizers

    def bert(option: str) -> Any:
        options = ("clean_text", "handle_chinese_chars", "strip_accents", "lowercase")
        return normalizers.BertNormalizer(**{each: each == option for each in options})

    def lowercase() -> str:
        pairs = zip(_characters(), _results(normalizers.Lowercase()), strict=True)
        return "".join(f"{given}\0{got}\0" for given, got in pairs if given != got)

    makers: dict[str, Callable[[], str]] = {
        "Accents": lambda: _changed(bert("strip_accents"), lambda result: not result),
        "Chinese": lambda: _changed(bert("handle_chinese_chars"), lambda result: len(result) > 1),
        "Controls": lambda: _changed(bert("clean_text"), lambda result: not result),
        "Digits": lambda: _listed(_pieces(pre_tokenizers.Digits())[1::2]),
        # It is no pattern, but the text of a `Map` step.
        "Lowercase": lowercase,
        "Marks": lambda: _changed(normalizers.StripAccents(), lambda result: not result),
        "Normalized": lambda: _normalized() + "+",
        "Punctuation": lambda: _chosen(~_joining(pre_tokenizers.Punctuation(), "a")),
        "Word": lambda: _chosen(_joining(pre_tokenizers.Whitespace(), "a")),
    }
    return makers[name]()


@cache
def _clusters(charsmap: str) -> str:
    """A pattern for the grapheme clusters that have several characters, as far as it matters to short ones.

    Where a cluster has under six bytes, the library replaces all of it as it would its first character.
    So the accent in the probes stays only if their cluster is longer.
    """
    from tokenizers import normalizers

    if not charsmap:
        return r"\r\n"
    normalizer, probe, kept = normalizers.Precompiled(base64.b64decode(charsmap)), "\xaa\u0301", "a\u0301"
    after = _chosen([result.startswith(kept) for result in _results(normalizer, probe + "{}\u0302\n")])
    before = _chosen([result[:-1].endswith(kept) for result in _results(normalizer, "\n{}" + probe + "\n")])
    if not after or not before:
        return r"\r\n"
    base = rf"[[^\p{{Cc}}\p{{Cf}}\p{{Zl}}\p{{Zp}}]{after}{before}]"
    return rf"\r\n|{before}+{base}{after}*|{base}{after}+"


@cache
def _matching(regex: str) -> str:
    from tokenizers import Regex, pre_tokenizers

    try:
        splitter = pre_tokenizers.Split(Regex(f"{regex}++"), "removed", invert=True)
    except Exception:
        # It only looked like a class, as it may in a comment.
        return ""
    return _listed(_pieces(splitter))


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
