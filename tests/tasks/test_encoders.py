"""Embeddings, rankings and classes equal those of sentence-transformers and transformers."""

import json
import pydoc_data.topics
import re
import subprocess

import numpy as np
import pytest
import rushlight
import sentence_transformers
import tiny_tasks
import transformers
from sentence_transformers.sentence_transformer import modules
from tiny_tasks import FROZEN, PROSE

from bench.tasks.voice import sentences

TEXTS = [*re.split(r"(?<=\.) ", PROSE)[:40], "", "a", "Größe 世界", PROSE]
FOREIGN = [
    "Der Hund schläft im Garten.",
    "¿Dónde está la estación?",
    "今天天气很好。",
    "Я люблю читать книги.",
    "مرحبا بالعالم",
]


def in_float(folder, **options):
    return rushlight.tasks.load(rushlight.tasks.compile(folder, None, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"include_prompt": False},
        pytest.param(
            {"pooling": "cls", "kind": "mpnet", "max_position_embeddings": 60}, marks=pytest.mark.sweep
        ),
        pytest.param(
            {"pooling": "max", "kind": "deberta-v2", "relative_attention": True}, marks=pytest.mark.sweep
        ),
        pytest.param(
            {"pooling": "lasttoken", "kind": "qwen3", "num_key_value_heads": 1}, marks=pytest.mark.sweep
        ),
        pytest.param(
            {"pooling": "weightedmean", "kind": "modernbert", "num_hidden_layers": 2, "local_attention": 8},
            marks=pytest.mark.sweep,
        ),
    ],
)
def test_embeddings_have_the_models_pooling_and_prompts(options, tmp_path):
    theirs, ours = tiny_tasks.embedder(tmp_path, **options), in_float(tmp_path)
    for prompt in (None, "query"):
        np.testing.assert_allclose(
            ours.embed(TEXTS, prompt=prompt), theirs.encode(TEXTS, prompt_name=prompt), atol=2e-5
        )
    cosines = theirs.encode_document(TEXTS) @ theirs.encode_query("a name")
    ranked = ours.rank("a name", TEXTS)
    assert [each.score for each in ranked] == pytest.approx(sorted(cosines, reverse=True), abs=2e-5)
    assert [each.score for each in ranked] == pytest.approx(
        [cosines[each.position] for each in ranked], abs=2e-5
    )


def test_one_text_none_and_more_than_are_sorted_at_once(frozen):
    task = frozen("embedder")
    many = task.embed(TEXTS[:10] * 500)
    assert many.shape == (5000, 16) and task.embed([]).shape == (0, 16)
    np.testing.assert_allclose(many[-10:], [task.embed(text) for text in TEXTS[:10]], atol=1e-6)


def test_a_ranker_reads_pairs(tmp_path):
    tiny_tasks.encoder(tmp_path, "ForSequenceClassification", num_labels=1)
    wanted = sentence_transformers.CrossEncoder(str(tmp_path)).predict(
        [(TEXTS[2], text) for text in TEXTS if text]
    )
    ranked = sorted(in_float(tmp_path).rank(TEXTS[2], filter(None, TEXTS)), key=lambda each: each.position)
    assert [each.score for each in ranked] == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    "problem", [None, pytest.param("multi_label_classification", marks=pytest.mark.sweep)]
)
def test_the_classes_of_texts(problem, tmp_path):
    tiny_tasks.encoder(tmp_path, "ForSequenceClassification", "roberta", num_labels=3, problem_type=problem)
    wanted = transformers.pipeline("text-classification", str(tmp_path))(TEXTS, top_k=None, truncation=True)
    for got, theirs in zip(in_float(tmp_path).classify(TEXTS), wanted, strict=True):
        assert [field for each in got for field in each] == pytest.approx(
            [field for each in theirs for field in each.values()], abs=1e-5
        )


def assert_same_entities(task, name, texts):
    wanted = transformers.pipeline("token-classification", name, aggregation_strategy="first")(texts)
    for text, got, theirs in zip(texts, task.classify(texts), wanted, strict=True):
        places = [(each["entity_group"], each["start"], each["end"]) for each in theirs]
        assert [(each.label, each.start, each.end) for each in got] == places
        assert [each.score for each in got] == pytest.approx([each["score"] for each in theirs], abs=1e-5)
        assert all(each.text == text[each.start : each.end] for each in got)
    assert any(wanted)


def test_the_entities_in_texts(tmp_path):
    tiny_tasks.token_classifier(tmp_path)
    task = in_float(tmp_path)
    assert_same_entities(task, str(tmp_path), ["Größe 世界 " + text[:30] for text in TEXTS])
    # A long text is read in windows, and not cut off.
    found = task.classify(PROSE)
    assert found[-1].end > len(PROSE) - 200 and [each.start for each in found] == sorted(
        {each.start for each in found}
    )


def test_calibration_precision_and_the_gpu(tmp_path):
    wanted = tiny_tasks.embedder(tmp_path, initializer_range=0.05).encode(TEXTS)
    for options in ({"quantize": "int8", "calibration": TEXTS}, {"precision": "bf16"}, {"target": "vulkan"}):
        program = rushlight.tasks.compile(tmp_path, **options)
        assert (rushlight.tasks.load(program).embed(TEXTS) * wanted).sum(1).min() > 0.99
        assert bool(program.partitions) == ("target" in options)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda task: task.transcribe(np.zeros(9)),
            rushlight.UnsupportedError,
            "cannot transcribe; it can embed and rank",
        ),
        (lambda task: task.generate("a"), rushlight.UnsupportedError, "cannot generate"),
        (lambda task: task.embed(["a", None]), rushlight.InputError, "each text must be a str"),
        (lambda task: task.embed(3), rushlight.InputError, "not a int"),
        (
            lambda task: task.embed("a", prompt="qeury"),
            rushlight.InputError,
            "no prompt named 'qeury'; choose from .*query",
        ),
    ],
)
def test_wrong_calls(call, error, message, frozen):
    with pytest.raises(error, match=message):
        call(frozen("embedder"))


def test_what_has_no_task_is_refused(tmp_path):
    tiny_tasks.encoder(tmp_path, "ForQuestionAnswering")
    with pytest.raises(rushlight.UnsupportedError, match=r"BertForQuestionAnswering.*rushlight\.compile"):
        rushlight.tasks.compile(tmp_path)
    with pytest.raises(rushlight.InputError, match="takes only tensors"):
        rushlight.tasks.load(tiny_tasks.FROZEN.parent / "version_1/cnn.pte")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "intfloat/e5-small-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_pretrained_embedders(name, pretrained):
    texts = [*TEXTS, *FOREIGN, *sentences(), *list(pydoc_data.topics.topics.values())[:9]]
    wanted = sentence_transformers.SentenceTransformer(name).encode(texts)
    np.testing.assert_allclose(rushlight.tasks.load(pretrained(name, None)).embed(texts), wanted, atol=2e-5)
    got = rushlight.tasks.load(pretrained(name, "auto")).embed(texts)
    cosines = (got * wanted).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(wanted, axis=1)
    print(f"{name}: the least cosine is {cosines.min():.4f}")
    assert cosines.min() >= 0.99


@pytest.mark.sweep
def test_a_pretrained_ranker(pretrained):
    name, query, texts = (
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        "What did the baker do?",
        [*sentences(), PROSE],
    )
    wanted = sentence_transformers.CrossEncoder(name).rank(query, texts)
    got = rushlight.tasks.load(pretrained(name, None)).rank(query, texts)
    assert [each.position for each in got] == [each["corpus_id"] for each in wanted]
    assert [each.score for each in got] == pytest.approx([each["score"] for each in wanted], abs=1e-4)


@pytest.mark.sweep
def test_pretrained_entities(pretrained):
    name = "dslim/bert-base-NER"
    texts = [
        "Søren Kierkegaard never saw New York or Ouagadougou.",
        "The UN met Volkswagen AG, in Köln.",
        *sentences(),
    ]
    task = rushlight.tasks.load(pretrained(name, None))
    assert_same_entities(task, name, texts)
    assert [each.text for each in task.classify("Nobody was at home. They had gone to Paris. " * 200)] == [
        "Paris"
    ] * 200


def test_each_line_of_the_input_has_its_row(frozen):
    def embed(content):
        return subprocess.run(
            ["rushlight", "embed", FROZEN / "embedder.pte"], input=content, capture_output=True
        )

    rows = list(map(json.loads, embed(b"\xef\xbb\xbfa\r\n\r\nb").stdout.splitlines()))
    np.testing.assert_allclose(rows, frozen("embedder").embed(["a", "", "b"]), atol=1e-6)
    assert b"line 2 of the input is not UTF-8" in embed("a\nKöln".encode("latin-1")).stderr


def test_the_command_ranks_no_blank_line_and_no_files_name():
    def rank(*words, **options):
        line = ["rushlight", "rank", FROZEN / "embedder.pte", "a", "--json", *words]
        return subprocess.run(line, capture_output=True, text=True, **options)

    assert {json.loads(line)["position"] for line in rank(input="a\n \nb\n\n").stdout.splitlines()} == {0, 2}
    assert "is a path" in rank(__file__).stderr and rank(__file__, "b").returncode == 0


def test_a_classifier_with_a_decoder_is_refused(tmp_path):
    transformers.BartConfig(architectures=["BartForSequenceClassification"]).save_pretrained(tmp_path)
    with pytest.raises(rushlight.UnsupportedError, match="only encoders can"):
        rushlight.tasks.compile(tmp_path)


def test_other_kinds_of_sentence_transformers_are_refused(tmp_path):
    tiny_tasks.encoder(tmp_path, "ForMaskedLM")
    sentence_transformers.SparseEncoder(str(tmp_path)).save(str(tmp_path), create_model_card=False)
    with pytest.raises(rushlight.UnsupportedError, match="is a SparseEncoder"):
        rushlight.tasks.compile(tmp_path)


def test_a_ranker_with_a_prompt_is_refused(tmp_path):
    tiny_tasks.encoder(tmp_path, "ForSequenceClassification", num_labels=1)
    model = sentence_transformers.CrossEncoder(
        str(tmp_path), prompts={"query": "the name: "}, default_prompt_name="query"
    )
    model.save(str(tmp_path), create_model_card=False)
    with pytest.raises(rushlight.UnsupportedError, match="other tokens than its tokenizer"):
        rushlight.tasks.compile(tmp_path)


@pytest.mark.parametrize("message", ["limit for queries", "Router"])
def test_an_embedder_that_treats_queries_apart_is_refused(message, tmp_path):
    model = tiny_tasks.embedder(tmp_path)
    if message == "Router":
        model.append(modules.Router.for_query_document([modules.Dense(16, 16)], [modules.Dense(16, 16)]))
    else:
        model[0].query_length = 8
    assert np.abs(model.encode_query(PROSE, prompt="") - model.encode(PROSE)).max() > 0.01
    model.save(str(tmp_path), create_model_card=False)
    with pytest.raises(rushlight.UnsupportedError, match=message):
        rushlight.tasks.compile(tmp_path, None)
