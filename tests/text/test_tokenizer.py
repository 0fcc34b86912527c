"""Tokens and text equal those of the `tokenizers` library."""

import itertools
import json
import pydoc_data.topics
import random

import pytest
import rushlight
import transformers
from rushlight import _native
from rushlight.llm._compile import compile_exported
from rushlight.llm._language import describe
from tiny_models import bigram_program, byte_level, trained
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
SPACES = " \t\n\r\x0b\x0c\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u3000\ufeff▁"


def texts(special, count=400):
    generator = random.Random(0)
    known = [chr(code) for code in (*range(0xD800), *range(0xE000, 0x20100))]
    words = pydoc_data.topics.topics["types"].split()
    fixed = [*special, "'S", "'ll", "👩‍👩‍👧", "🇫🇷", "e\u0301\u0323", "한국어", "Ⅻ½²", "\0", "<|", "привет"]
    pieces = [
        lambda: " ".join(generator.sample(words, 3)),
        lambda: "".join(generator.choices(known, k=3)),
        lambda: "".join(generator.choices(known[:1500], k=3)),
        lambda: generator.choice(SPACES) * generator.randint(1, 4),
        lambda: " ",
        lambda: str(generator.getrandbits(20)),
        lambda: generator.choice(fixed),
    ]
    made = ["".join(generator.choice(pieces)() for _ in range(generator.randrange(14))) for _ in range(count)]
    return [*made, "a" * 20_000, " " * 5_000 + "x"]


def split_then_bytes(*splitters, normalizer=None, prefix=False, **model):
    tokenizer = byte_level(2000, **model)
    last = pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=not splitters)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splitters, last])
    tokenizer.normalizer = normalizer
    tokenizer.add_tokens([AddedToken("<think>", normalized=False), AddedToken("Ⅻ", normalized=True)])
    tokenizer.add_special_tokens([AddedToken("<mask>", lstrip=True), AddedToken("<|user|>", rstrip=True)])
    return tokenizer


def sentence_piece(normalizer=None, splitter=None, falls_back=True, strips=True):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=falls_back))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    described = json.loads(trained(tokenizer, 1500, ["<unk>", "<s>", "</s>"]).to_str())
    vocabulary = described["model"]["vocab"]
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256 * falls_back)}
    tokenizer = Tokenizer.from_str(json.dumps(described))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * strips)
    return tokenizer


def splitting(behavior, invert=False):
    return lambda: split_then_bytes(pre_tokenizers.Split(Regex("[aeiou ]"), behavior, invert))


WORDS = pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated")
TO_BLOCKS = normalizers.Replace(" ", "▁")
KINDS = {
    "smollm2": lambda: Tokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "gpt2": lambda: Tokenizer.from_pretrained("openai-community/gpt2"),
    "llama3": lambda: split_then_bytes(WORDS, ignore_merges=True),
    "qwen": lambda: split_then_bytes(WORDS, normalizer=normalizers.NFC()),
    "nfkc": lambda: split_then_bytes(normalizer=normalizers.NFKC(), prefix=True),
    "digits": lambda: split_then_bytes(pre_tokenizers.Digits()),
    "llama2": lambda: sentence_piece(normalizers.Sequence([normalizers.Prepend("▁"), TO_BLOCKS])),
    "mistral": lambda: sentence_piece(None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
    "gemma": lambda: sentence_piece(TO_BLOCKS, strips=False),
    "unknown": lambda: sentence_piece(None, pre_tokenizers.Metaspace(), falls_back=False),
    **{
        name: splitting(name)
        for name in ("removed", "merged_with_previous", "merged_with_next", "contiguous")
    },
    "inverted": splitting("merged_with_next", True),
}


def described(backend):
    return describe(transformers.PreTrainedTokenizerFast(tokenizer_object=backend), None, 200, 16)


@pytest.mark.parametrize("kind", KINDS)
def test_equals_the_library(kind, tmp_path):
    theirs = KINDS[kind]()
    bigram_program(tmp_path, theirs)
    ours = rushlight.llm.load(compile_exported(str(tmp_path / "bigram.pt2"), described(theirs)))
    added = theirs.get_added_tokens_decoder()
    special = {token for token, entry in added.items() if entry.special and entry.content != "<unk>"}
    for text in texts([entry.content for entry in added.values()]):
        tokens = theirs.encode(text, add_special_tokens=False).ids
        assert ours.encode(text, special=True) == tokens, repr(text)
        assert ours.decode(tokens) == theirs.decode(tokens, skip_special_tokens=False), repr(text)
        assert not special.intersection(ours.encode(text))


@pytest.mark.parametrize("name", ["Llama", "CodeLlama", "Gemma", "Qwen2", "GPTNeoX", "Cohere"])
def test_the_classes_of_transformers_pass_the_check(name):
    source = sentence_piece() if name in ("Llama", "CodeLlama", "Gemma") else byte_level(2000)
    model = json.loads(source.to_str())["model"]
    made = getattr(transformers, f"{name}Tokenizer")(
        vocab=model["vocab"], merges=list(map(tuple, model["merges"]))
    )
    text = "It is 2025, 世界!"
    tokens, _ = _native.Tokenizer(describe(made, None, 200, 16)).round_trip(text)
    assert tokens == made.encode(text, add_special_tokens=False)


def showing_pieces(splitter, normalizer=None):
    """Its only word is a mark, which goes in front of each piece, so its tokens show every split."""
    vocabulary = {"\x01": 0} | {f"<0x{byte:02X}>": 1 + byte for byte in range(256)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [splitter, pre_tokenizers.Metaspace("\x01", split=False)]
    )
    tokenizer.normalizer = normalizer
    return tokenizer


def assert_same_tokens(theirs, samples):
    ours = _native.Tokenizer(described(theirs))
    for text in samples:
        assert ours.round_trip(text)[0] == theirs.encode(text).ids, ascii(text)


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"(?=(\d{3})+(?!\d))", "1234567"),
        (r"\p{N}{1,3}+", "1234567"),
        (r"[\p{L}&&[^\p{Han}]]+", "ab漢字cd"),
        (r"\p{Han}+", "漢、字"),
        (r"\w+", "a\u0301b x²"),
        (r"[]\p{L}]+\d", "a]1 ]]2"),
        (r"\h", "of a\tb"),
        (" ?[^(\\s|[.,!?…。\uff0c、।\u06d4،])]+", "BLOOM (so|on), yes… 是。"),
        (r"(?m)a.b|c{,2}d{2}?e|^x|y$", "a\nb cce\nxy\n"),
        (r"(?i)ss|\p{Lu}", "Größe"),
        (r"[[:punct:]\b]|\b", "a+b\b c\U0001e4d0d"),
    ],
)
def test_patterns_split_as_in_the_library(pattern, text):
    assert_same_tokens(showing_pieces(pre_tokenizers.Split(Regex(pattern), "isolated")), [text])


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"]
)
def test_empty_matches(behavior, invert):
    samples = ["".join(letters) for size in range(5) for letters in itertools.product("abé", repeat=size)]
    for pattern in ("a*", "(?=a)|b", "(?<=é)|ab"):
        assert_same_tokens(showing_pieces(pre_tokenizers.Split(Regex(pattern), behavior, invert)), samples)


@pytest.mark.parametrize(
    ("splitter", "normalizer"),
    [
        (pre_tokenizers.Split(Regex(LLAMA3_WORDS), "isolated"), normalizers.NFC()),
        (pre_tokenizers.Digits(), normalizers.NFKC()),
    ],
)
def test_new_characters_are_as_in_the_library(splitter, normalizer):
    """Each stands between a letter and a mark, which normalizing joins only if it takes it for a mark too."""
    codes = [*range(0x3400), *range(0xA000, 0xAC00), *range(0x10000, 0x20000), *range(0x2EB00, 0x2EF00)]
    samples = [
        "".join(f"e{chr(code)}\u0301" for code in codes[at : at + 64]) for at in range(0, len(codes), 64)
    ]
    assert_same_tokens(showing_pieces(splitter, normalizer), samples)


def test_other_tokens_or_text_than_transformers_gives_are_refused():
    class Lowering(transformers.PreTrainedTokenizerFast):
        def encode(self, text, **options):
            return super().encode(text.lower(), **options)

    with pytest.raises(rushlight.UnsupportedError, match=r"from token 0 of .The weather.*Rushlight has \['T"):
        describe(Lowering(tokenizer_object=byte_level()), None, 200, 16)
    unspelled = sentence_piece(TO_BLOCKS)
    unspelled.decoder = decoders.Fuse()
    with pytest.raises(rushlight.UnsupportedError, match=r"decoder is not supported.*<0x"):
        described(unspelled)


def test_bytes_that_are_no_characters_decode_as_in_the_library(tmp_path):
    theirs, generator = byte_level(), random.Random(0)
    ours = rushlight.llm.load(bigram_program(tmp_path, theirs))
    for _ in range(3000):
        tokens = generator.choices(range(2, 258), k=6)
        assert ours.decode(tokens) == theirs.decode(tokens)


@pytest.mark.parametrize(
    ("part", "replacement", "message"),
    [
        ("model", models.WordLevel({"a": 0}), "model is WordLevel, and only BPE"),
        ("model", models.BPE({"a": 0}, [], end_of_word_suffix="</w>"), "end_of_word_suffix"),
        ("normalizer", normalizers.Nmt(), "normalizer Nmt is not supported"),
        ("pre_tokenizer", pre_tokenizers.UnicodeScripts(), "pre-tokenizer UnicodeScripts is not supported"),
        ("normalizer", normalizers.Replace(Regex("(" * 99 + "a" + ")" * 99), ""), "parse depth limit"),
        ("normalizer", normalizers.Replace(Regex(r"(a)\g<1>"), ""), "calls a group"),
        ("decoder", decoders.WordPiece(), "decoder .*WordPiece"),
    ],
)
def test_other_tokenizers_are_refused(part, replacement, message, tmp_path):
    tokenizer = byte_level()
    setattr(tokenizer, part, replacement)
    with pytest.raises(rushlight.UnsupportedError, match=message):
        bigram_program(tmp_path, tokenizer)
