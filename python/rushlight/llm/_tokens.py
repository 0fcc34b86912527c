"""Holds our tokenizer against transformers' own, on awkward text."""

import random
from collections.abc import Iterator
from typing import Any

from rushlight import _native
from rushlight._errors import UnsupportedError

_AWKWARD = (
    "The weather is fine, and they'll say it's I'M; DON'T we've O'Neil\u2019s",
    "internationalUnderstanding XMLHttpRequest snake_case kebab-case a.b@c.org/x?y=1&z=%20",
    "1 12 123 1234 12345 1234567 3.14159 1,000,000 0x1F 2nd ²³ ½ Ⅻ ٣٤٥٦ १२३४ \uff11\uff12",
    "if (x) {\n\treturn y[0];\r\n}\n\n\n    else:  \n --- ==> ... !!! (a|b) \\n",
    "ab漢字cd 漢、字。 ひらがなカタカナー 한국어 \u1112\u1161\u11ab ภาษาไทย हिन्दी،\u06d4 العَرَبِيَّة עִבְרִית",
    "naïve café a\u0301b e\u0301\u0323 Größe STRASSE \u017f İı Σίσυφος привет ﬁ Å \u212b ǅ",
    "👩\u200d👩\u200d👧 🇫🇷 ❤\ufe0f 👍🏽 € © \ufffd ▁ Ġ <0x41> <| |> \0 \x7f \xad",
    "a\tb\x0bc\x0cd\x1ce\x85f\xa0g\u1680h\u180ei\u2003j\u200bk\u2028l\u3000m\ufeffn",
)
# Up to the end of Latin, of the alphabets, of the first plane, and of all that have letters.
_CODE_ENDS = (0x250, 0x3000, 0xD800, 0x20000, 0x34000)
_MIXTURES = 300
_MOST_ADDED = 100


def check_tokens(native: _native.Tokenizer, tokenizer: Any, decodes: bool = True) -> None:
    backend = tokenizer.backend_tokenizer
    plain = list(_texts(tokenizer))
    added = [entry.content for entry in tokenizer.added_tokens_decoder.values()]
    marked = [f"{each}a {each} b\n{each}{each}" for each in added[:: len(added) // _MOST_ADDED + 1]]
    ours = dict(zip(plain + marked, map(native.round_trip, plain + marked), strict=True))
    for text in plain:
        tokens, decoded = ours[text]
        wanted = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=False, verbose=False)
        _expect_tokens(tokens, wanted, text, backend)
        shown = backend.decode(tokens, skip_special_tokens=False)
        # The library garbles some added tokens, and its decoders differ in how many first spaces they drop.
        if (
            decodes
            and backend.decoder is not None
            and decoded.lstrip() not in (shown.lstrip(), text.lstrip())
        ):
            raise UnsupportedError(
                f"the tokenizer's decoder is not supported: for the tokens of {text!r}, "
                f"Rushlight has {decoded!r} and transformers {shown!r}"
            )
    for text in marked:
        # Some classes of transformers take an added token as a command, such as one to fill in a gap.
        _expect_tokens(ours[text][0], backend.encode(text, add_special_tokens=False).ids, text, backend)


def _expect_tokens(tokens: list[int], wanted: list[int], text: str, backend: Any) -> None:
    if tokens == wanted:
        return
    pairs = enumerate(zip(tokens, wanted, strict=False))
    at = next((i for i, (a, b) in pairs if a != b), min(len(tokens), len(wanted)))
    got, theirs = ([backend.id_to_token(each) for each in ids[at : at + 3]] for ids in (tokens, wanted))
    raise UnsupportedError(
        f"the tokenizer is not supported: from token {at} of {text!r} on, "
        f"Rushlight has {got} and transformers {theirs}"
    )


def _texts(tokenizer: Any) -> Iterator[str]:
    """A wrong split shows only where the vocabulary could merge across it, so many pieces come from there."""
    yield from (form.format(text) for text in _AWKWARD for form in ("{}", " {} ", "\n  {}\n"))
    draw, words = random.Random(0), " ".join(_AWKWARD).split(" ")

    def character() -> str:
        code = draw.randrange(draw.choice(_CODE_ENDS))
        return "" if 0xD800 <= code < 0xE000 else chr(code)

    def token() -> str:
        number = draw.randrange(len(tokenizer))
        return "" if number in added else str(tokenizer.backend_tokenizer.decode([number]))

    added = set(tokenizer.added_tokens_decoder)
    pieces = (
        token,
        token,
        character,
        lambda: draw.choice(words),
        lambda: draw.choice(" \n") * draw.randint(1, 3),
    )
    for _ in range(_MIXTURES):
        yield "".join(draw.choice(pieces)() for _ in range(20))
