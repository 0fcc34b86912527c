"""Embeddings, transcriptions and pictures, through OpenAI's own client."""

import json
import subprocess

import numpy as np
import openai
import pytest
import rushlight
from tasks.test_images import url_of
from tasks.test_speech import file_of
from tiny_tasks import FROZEN, babble, photo

NAMES = ["embedder", "speech_decoder", "vision_language", "translator"]
TEXTS = ["A name is bound.", "Größe"]


def task(name):
    return rushlight.tasks.load(FROZEN / f"{name}.pte")


@pytest.fixture
def client(serve):
    server = serve(*(FROZEN / f"{name}.pte" for name in NAMES))
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


def test_embeddings(client):
    wanted = task("embedder").embed(TEXTS)
    for options in ({}, {"encoding_format": "float"}):
        made = client.embeddings.create(model="text-embedding-3-small", input=TEXTS, **options)
        np.testing.assert_allclose([each.embedding for each in made.data], wanted, atol=1e-6)
    assert made.usage.prompt_tokens == sum(len(task("embedder").tokenize(text).tokens) for text in TEXTS)
    (short,) = client.embeddings.create(model="embedder", input=TEXTS[0], dimensions=4).data
    np.testing.assert_allclose(short.embedding, wanted[0, :4] / np.linalg.norm(wanted[0, :4]), atol=1e-6)
    for wrong, message in [
        ({"input": [[1, 2]]}, "must be text"),
        ({"input": []}, "0 texts"),
        ({"model": "translator"}, "cannot embed"),
    ]:
        with pytest.raises(openai.BadRequestError, match=message):
            client.embeddings.create(**{"model": "embedder", "input": "a"} | wrong)


def test_transcriptions(client):
    content = file_of(babble(5), format="FLAC")
    wanted = task("speech_decoder").transcribe(content, language="de", prompt="a")
    given = {"model": "whisper-1", "file": ('a; name="b".flac', content), "language": "de", "prompt": "a"}
    create = client.audio.transcriptions.create
    assert create(**given).text == str(wanted) != ""
    assert [create(**given, response_format=each) for each in ("srt", "vtt")] == [
        wanted.format("srt"),
        wanted.format("vtt"),
    ]
    verbose = create(**given, response_format="verbose_json", timestamp_granularities=["segment"])
    assert ([(each.start, each.end, each.text) for each in verbose.segments], verbose.duration) == (
        wanted.segments,
        5,
    )
    *deltas, done = create(**given, stream=True)
    assert len(deltas) > 1 and "".join(each.delta for each in deltas) == done.text == str(wanted)
    english = client.audio.translations.create(model="whisper-1", file=content).text
    assert english == str(task("speech_decoder").transcribe(content, translate=True))
    for wrong, message in [
        ({"file": b"no sound"}, "cannot be read"),
        ({"timestamp_granularities": ["word"]}, "only be segment"),
    ]:
        with pytest.raises(openai.BadRequestError, match=message):
            create(**given | wrong)


def test_pictures_are_only_taken_inline(client, tmp_path):
    def ask(url):
        parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What?"}]
        return client.chat.completions.create(
            model="vision_language", messages=[{"role": "user", "content": parts}], max_tokens=5
        )

    large = photo(1400, 1400)
    assert ask(url_of(large)).choices[0].message.content == str(
        task("vision_language").generate("What?", large, max_tokens=5)
    )
    for url in (str(client.base_url), f"file://{tmp_path}/a.png", f"{tmp_path}/a.png"):
        with pytest.raises(openai.BadRequestError, match="no address is fetched and no path is opened"):
            ask(url)


def test_an_encoder_decoder_completes(client):
    made = client.completions.create(
        model="translator", prompt="a name", max_tokens=6, extra_body={"num_beams": 2}
    )
    assert made.choices[0].text == str(task("translator").generate("a name", max_tokens=6, num_beams=2))
    assert [each.abilities for each in client.models.list()] == [task(name).abilities for name in NAMES]


def test_the_commands_embed_and_rank(tmp_path):
    line = ["rushlight", "embed", FROZEN / "embedder.pte", "--prompt=query", "-o", tmp_path / "rows.npy"]
    subprocess.run(line, input=("\ufeff" + "\r\n".join(TEXTS)).encode(), check=True)
    np.testing.assert_array_equal(
        np.load(tmp_path / "rows.npy"), task("embedder").embed(TEXTS, prompt="query")
    )
    printed = subprocess.check_output(
        ["rushlight", "rank", FROZEN / "embedder.pte", "name", *TEXTS, "--json"]
    )
    assert [json.loads(each)["text"] for each in printed.splitlines()] == [
        each.text for each in task("embedder").rank("name", TEXTS)
    ]
