"""WordPiece and Unigram, with pairs, truncation and offsets, equal the `tokenizers` library's."""

import json
import random

import pytest
import rushlight
import torch
import transformers
from rushlight import _native
from rushlight.llm._language import Language, listed_classes
from rushlight.tasks import _encoders
from rushlight.tasks._compile import _first_that_agrees
from text.test_tokenizer import texts
from tiny_tasks import PROSE, word_pieces
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

MINILM, T5 = "sentence-transformers/all-MiniLM-L6-v2", "google/flan-t5-small"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SCRIPTS = [
    (0x20, 0x250),
    (0x300, 0x700),
    (0x900, 0xF00),
    (0x1100, 0x1200),
    (0x1E00, 0x2800),
    (0x3000, 0x3400),
]
SCRIPTS += [
    (0x4E00, 0x5200),
    (0xAC00, 0xB000),
    (0xF900, 0x10000),
    (0x1D400, 0x1D800),
    (0x1F100, 0x1FB00),
    (0xE000, 0x110000),
]


def mixtures(count):
    draw, words = random.Random(1), PROSE.split()

    def piece():
        first, end = draw.choice(SCRIPTS)
        letters = "".join(chr(draw.randrange(first, end)) for _ in range(draw.randint(1, 4)))
        return draw.choice(
            [
                letters,
                letters,
                draw.choice(words),
                " ",
                chr(draw.randrange(0x300, 0x370)),
                draw.choice("\r\n\t\u200d."),
            ]
        )

    return [
        *texts([], count // 2),
        *("".join(piece() for _ in range(draw.randrange(12))) for _ in range(count // 2)),
    ]


def assert_same_tokens(theirs, samples):
    theirs.no_truncation(), theirs.no_padding()
    ours = _native.Tokenizer(Language(theirs.to_str(), [], [], 2, 1, classes=listed_classes(theirs)))
    for text, wanted in zip(
        samples, theirs.encode_batch_fast(samples, add_special_tokens=False), strict=True
    ):
        assert ours.round_trip(text)[0] == wanted.ids, ascii(text)


@pytest.mark.parametrize("name", [MINILM, T5])
def test_real_tokenizers(name):
    assert_same_tokens(transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer, mixtures(4000))


@pytest.mark.sweep
@pytest.mark.parametrize(
    "name",
    [
        MINILM,
        "google-bert/bert-base-multilingual-cased",
        T5,
        MULTILINGUAL,
        "FacebookAI/xlm-roberta-base",
        "FacebookAI/roberta-base",
    ],
)
def test_a_hundred_thousand_strings(name):
    assert_same_tokens(transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer, mixtures(100_000))


@pytest.mark.parametrize(
    ("normalizer", "splitter"),
    [
        (
            [normalizers.NFKD(), normalizers.StripAccents(), normalizers.Lowercase()],
            pre_tokenizers.Whitespace(),
        ),
        ([normalizers.Strip()], pre_tokenizers.Punctuation("merged_with_next")),
    ],
)
def test_other_stages_and_bytes_for_unknown_characters(normalizer, splitter):
    draw = random.Random(0)
    pieces = {word[at : at + size] for word in PROSE.split() for at in range(len(word)) for size in (1, 2, 3)}
    vocabulary = [
        (piece, -draw.uniform(1, 9))
        for piece in ["<unk>", *sorted(pieces), *(f"<0x{byte:02X}>" for byte in range(0xF0))]
    ]
    theirs = Tokenizer(models.Unigram(vocabulary, 0, byte_fallback=True))
    theirs.normalizer, theirs.pre_tokenizer = normalizers.Sequence(normalizer), splitter
    assert_same_tokens(theirs, mixtures(1000))


def around_a_stand_in(tokenizer, longest):
    """A task with this tokenizer, whose network does next to nothing."""
    encoder = _encoders._Encoder(
        torch.nn.Identity(), tokenizer, lambda given, _: given["input_ids"][:, :1].float()
    )
    recipe = _encoders._recipe(encoder, None, tokenizer, longest, {"kind": "embedder"}, None)
    return rushlight.tasks.load(
        _first_that_agrees(recipe, [None], rushlight._compile.Options([("cpu", {})]), None, False)[0]
    )


@pytest.mark.parametrize(
    ("name", "side"), [(MINILM, "right"), (T5, "left"), ("FacebookAI/roberta-base", "right")]
)
def test_pairs_truncation_and_offsets(name, side):
    theirs = transformers.AutoTokenizer.from_pretrained(name, truncation_side=side)
    ours, draw = around_a_stand_in(theirs, 25), random.Random(0)
    words = [
        *PROSE.split()[:60],
        "Größe",
        "İstanbul",
        "naïve,",
        "世界",
        "한국어",
        "ﬁn",
        "½",
        "🎈",
        "e\u0301",
        "привет",
    ]
    for _ in range(600):
        pair = [" ".join(draw.choices(words, k=draw.randrange(1, 22))) for _ in range(draw.randint(1, 2))]
        wanted, got = theirs(*pair, truncation=True, max_length=25).encodings[0], ours.tokenize(*pair)
        assert got == (wanted.ids, wanted.type_ids, wanted.offsets), pair


def test_the_spelling_of_a_special_token_stays_text(frozen):
    tokens = frozen("embedder").tokenize("a [SEP] b [CLS]").tokens
    assert not set(tokens[1:-1]) & {word_pieces().sep_token_id, word_pieces().cls_token_id}


def test_a_damaged_charsmap_is_refused():
    described = json.loads(word_pieces().backend_tokenizer.to_str())
    described |= {
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": "////AAAA"},
        "pre_tokenizer": None,
    }
    with pytest.raises(rushlight.FormatError, match="precompiled_charsmap is damaged"):
        _native.Tokenizer(Language(json.dumps(described), [], [], 2, 1, classes={"Clusters": "a"}))
