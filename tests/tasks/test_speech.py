"""Transcripts equal those of transformers, from any file and at any length."""

import ctypes
import io
import itertools
import json
import re
import subprocess

import numpy as np
import pytest
import rushlight
import scipy.signal
import soundfile
import tiny_tasks
import torch
import transformers
from slices import sliced
from tiny_tasks import FROZEN, babble

from bench.tasks import voice
from bench.tasks.voice import RATE, word_errors

TINY = "openai/whisper-tiny"
NOISE = np.random.default_rng(0).normal(0, 1, 10 * RATE)


@pytest.fixture(scope="module")
def whisper(pretrained):
    return rushlight.tasks.load(pretrained(TINY, "auto"))


def in_german():
    text = "Guten Morgen. Das Wetter ist heute sehr schön, und wir gehen in den Garten."
    samples, rate = soundfile.read(
        io.BytesIO(subprocess.check_output(["espeak-ng", "--stdout", "-v", "de", "-s", "130", text]))
    )
    return np.float32(scipy.signal.resample_poly(samples, RATE, rate))


def file_of(samples, rate=RATE, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, **options)
    return file.getvalue()


@pytest.mark.parametrize("name", [TINY, pytest.param("openai/whisper-base", marks=pytest.mark.sweep)])
def test_whisper_in_float(name, pretrained, speech):
    ours, processor = (
        rushlight.tasks.load(pretrained(name, None)),
        transformers.AutoProcessor.from_pretrained(name),
    )
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)

    def theirs(samples, start=0, **settings):
        """Of one window, since transformers pads the last of several in another way than it pads a clip."""
        inputs = processor(samples[round(start * RATE) :], sampling_rate=RATE, return_tensors="pt")
        made = model.generate(**inputs, return_segments=True, **settings)["segments"][0]
        return [
            (
                start + float(each["start"]),
                start + float(each["end"]),
                processor.decode(each["tokens"], skip_special_tokens=True).strip(),
            )
            for each in made
            if each["result"] is made[0]["result"]
        ]

    got, wanted = ours.transcribe(speech), theirs(speech, return_timestamps=True)
    wanted += theirs(speech, wanted[-1][1], return_timestamps=True, language="en")
    assert got.language == "en" and [each.text for each in got] == [text for *_, text in wanted]
    times = np.minimum([each[:2] for each in wanted], len(speech) / RATE)
    np.testing.assert_allclose([each[:2] for each in got], times, atol=1e-4)
    short, german = speech[: 6 * RATE], in_german()
    assert (
        str(ours.transcribe(short, timestamps=False, language="English"))
        == theirs(short, language="en")[0][2]
    )
    prompt = torch.tensor(processor.get_prompt_ids("The Keeper"))
    assert (
        str(ours.transcribe(short, timestamps=False, prompt="The Keeper"))
        == theirs(short, prompt_ids=prompt)[0][2]
    )
    translated = ours.transcribe(german, translate=True, timestamps=False)
    assert (translated.language, str(translated)) == ("de", theirs(german, task="translate")[0][2])


@pytest.mark.sweep
def test_wav2vec2_in_float(pretrained, speech):
    name = "facebook/wav2vec2-base-960h"
    ours, theirs = (
        rushlight.tasks.load(pretrained(name, None)),
        transformers.pipeline("automatic-speech-recognition", name),
    )
    assert str(ours.transcribe(speech[: 20 * RATE])) == theirs(speech[: 20 * RATE])["text"]
    assert word_errors(str(ours.transcribe(speech)), theirs(speech)["text"]) < 0.03


def test_a_tiny_ctc_model(tmp_path):
    model, samples = tiny_tasks.ctc(tmp_path), babble(3)
    processor = transformers.Wav2Vec2Processor.from_pretrained(tmp_path)
    wanted = processor.decode(
        model(**processor(samples, sampling_rate=RATE, return_tensors="pt")).logits[0].argmax(1)
    )
    ours = rushlight.tasks.load(rushlight.tasks.compile(tmp_path, None))
    assert len(wanted) > 20 and str(ours.transcribe(samples)).split() == wanted.split()


def test_a_ctc_model_that_writes_phonemes_apart_is_refused(tmp_path):
    tiny_tasks.ctc(tmp_path)
    phonemes = transformers.Wav2Vec2PhonemeCTCTokenizer(tmp_path / "vocab.json", do_phonemize=False)
    phonemes.save_pretrained(tmp_path)
    assert phonemes.decode([2, 3]) == "A B"
    with pytest.raises(rushlight.UnsupportedError, match="more than join letters"):
        rushlight.tasks.compile(tmp_path, None)


@pytest.mark.parametrize(
    "named",
    [
        {"language": "<|en|>", "task": "translate"},
        pytest.param({"forced_decoder_ids": [[1, 282], [2, 284]]}, marks=pytest.mark.sweep),
    ],
)
def test_a_tuned_whisper_keeps_to_its_language_and_task(named, tmp_path):
    model, samples = tiny_tasks.speech_decoder(tmp_path), babble(1)
    vars(model.generation_config).update(named, max_length=24, suppress_tokens=list(range(281, 390)))
    model.generation_config.save_pretrained(tmp_path)
    inputs = transformers.AutoFeatureExtractor.from_pretrained(tmp_path)(
        samples, sampling_rate=RATE, return_tensors="pt"
    )
    wanted = transformers.AutoTokenizer.from_pretrained(tmp_path).decode(model.generate(**inputs)[0])
    got = rushlight.tasks.load(rushlight.tasks.compile(tmp_path, None)).transcribe(samples, timestamps=False)
    assert (got.language, str(got)) == ("en", wanted.strip())


@pytest.mark.sweep
@pytest.mark.parametrize("name", [TINY, "openai/whisper-base", "facebook/wav2vec2-base-960h"])
def test_the_default_format_changes_few_words(name, pretrained):
    samples = voice.story()
    got, wanted = (
        str(rushlight.tasks.load(pretrained(name, each)).transcribe(samples)) for each in ("auto", None)
    )
    print(f"{name}: {word_errors(got, wanted):.1%} of the words differ")
    assert word_errors(got, wanted) < 0.02


@pytest.mark.parametrize(
    ("kind", "rate", "channels"),
    [
        ("WAV PCM_16", 8000, 1),
        ("WAV FLOAT", 96000, 6),
        ("FLAC PCM_24", 44100, 2),
        ("OGG VORBIS", 22050, 2),
        ("OGG OPUS", 48000, 1),
        ("MP3 MPEG_LAYER_III", 44100, 2),
    ],
)
def test_any_file(kind, rate, channels, whisper, speech, tmp_path):
    """Only the last channel has the speech."""
    clip, (container, coding) = speech[: 5 * RATE], kind.split()
    samples = np.pad(scipy.signal.resample_poly(clip, rate, RATE)[:, None], ((0, 0), (channels - 1, 0)))
    (path := tmp_path / "sound ü").write_bytes(file_of(samples, rate, format=container, subtype=coding))
    got, wanted = whisper.transcribe(path), whisper.transcribe(*soundfile.read(path, dtype="float32"))
    assert str(got) == str(wanted) and "for many years" in str(got)
    assert got.seconds == pytest.approx(5, abs=0.06)


def test_samples_in_any_form(whisper, speech):
    clip = speech[: 5 * RATE] / np.abs(speech[: 5 * RATE]).max()
    doubled = scipy.signal.resample_poly(clip, 2, 1)
    wanted = str(whisper.transcribe(clip))
    assert "keeper" in wanted.lower()
    for given in [
        (np.int16(clip * 32767),),
        (clip * 32767,),
        (np.stack([clip, -clip]),),
        (torch.tensor(np.stack([doubled] * 2)), 2 * RATE),
        (file_of(clip, format="WAV"),),
    ]:
        assert word_errors(str(whisper.transcribe(*given)), wanted) == 0


def test_text_comes_before_the_end(whisper, speech):
    transcript = whisper.transcribe(speech)
    first = next(iter(transcript))
    assert 0 < transcript.progress < 1 and transcript.segments[0] == first and transcript.progress == 1


@pytest.mark.parametrize("name", ["whisper", "ctc"])
def test_silence_gives_no_text(name, whisper, frozen):
    task, time = whisper if name == "whisper" else frozen(name), np.arange(len(NOISE)) / RATE
    hum, late_hiss = 0.2 * np.sin(100 * np.pi * time) + NOISE / 1e3, NOISE / 100 * (time > 3)
    for samples in (
        np.zeros(0),
        np.ones(1),
        np.zeros(70 * RATE),
        NOISE / 1e5,
        NOISE / 10,
        hum,
        late_hiss,
        file_of(np.zeros(0), format="WAV"),
    ):
        transcript = task.transcribe(samples)
        assert (str(transcript), transcript.segments, transcript.language, transcript.format("srt")) == (
            "",
            [],
            None,
            "",
        )


def test_knocks_and_music_give_no_text_and_hide_no_speech(whisper, speech):
    time = np.arange(RATE * 2 // 5) / RATE
    notes = 220 * 2 ** (np.random.default_rng(0).choice([0, 2, 4, 5, 7, 9, 11, 12], 24) / 12)
    tune = np.concatenate(
        [sum(np.sin(2 * np.pi * k * note * time) / k for k in range(1, 6)) for note in notes]
    )
    tune *= np.tile(0.2 * np.exp(-4 * time), 24)
    knocks = np.tile(np.exp(-40 * time) * (np.sin(600 * np.pi * time) + NOISE[: len(time)] / 2) / 3, 20)
    beeps = np.tile(0.3 * np.sin(2000 * np.pi * time) * (time < 0.2), 8)
    for noise in (tune, knocks, beeps):
        transcript = whisper.transcribe(noise)
        assert (str(transcript), transcript.language) == ("", None)
    assert "stairs at dusk" in str(whisper.transcribe(np.concatenate([tune, knocks, speech[: 5 * RATE]])))


@pytest.mark.parametrize("coding", ["VORBIS", "OPUS"])
def test_joined_ogg_files_are_whole_and_a_lost_page_is_told(coding, frozen, speech):
    long, short = (file_of(speech[: n * RATE], format="OGG", subtype=coding) for n in (12, 1))
    for content, seconds in ((long + short, 13), (short + long + long, 25), (long + bytes(9000), 12)):
        transcript = frozen("ctc").transcribe(content)
        assert (bool(transcript.text), transcript.seconds) == (True, pytest.approx(seconds))
    for content, message in (
        (long[:20000] + long[20100:], "a part within it is lost"),
        (short + file_of(np.zeros((RATE, 2)), format="OGG", subtype=coding), "differ in rate or channels"),
    ):
        with pytest.raises(rushlight.InputError, match=message):
            str(frozen("ctc").transcribe(content))


@pytest.mark.parametrize(("mode", "rate", "level"), [("VARIABLE", 16000, 0.9), ("CONSTANT", 32000, 0)])
def test_tags_within_an_mp3_file_pass_and_a_lost_part_is_told(mode, rate, level, frozen, speech):
    counted = file_of(speech[: 5 * rate], rate, format="MP3", bitrate_mode=mode, compression_level=level)
    bare = counted[counted.index(counted[:2], 50) :]
    picture = b"ID3\3\0\0\0\1\0\0" + bytes(1 << 14)
    for first, tag in itertools.product((counted, bare), (b"", b"TAG" + bytes(125), picture)):
        content = picture + first + tag + counted + bytes(9000)
        transcript = frozen("ctc").transcribe(content)
        assert (bool(transcript.text), transcript.seconds) == (True, pytest.approx(10, abs=0.4))
    for whole in (counted, bare):
        middle = len(whole) // 3
        with pytest.raises(rushlight.InputError, match=r"after 1\.\d seconds: a part is lost"):
            str(frozen("ctc").transcribe(whole[:middle] + bytes(6000) + whole[middle + 6000 :]))


@pytest.mark.parametrize("seconds", [28.75, 29.25, 29.95, 80])
def test_speech_after_a_long_silence_is_whole_and_has_its_time(seconds, whisper, speech):
    (segment,) = whisper.transcribe(np.pad(speech[: 5 * RATE], (int(seconds * RATE), 40 * RATE)))
    assert segment.text.lower().startswith("the keeper climb") and -1 < segment.start - seconds < 0.5


def test_files_whose_headers_count_too_few_samples(frozen, speech, tmp_path):
    clip = speech[: 5 * RATE]
    mp3, wav = (
        file_of(clip, format="MP3", bitrate_mode="VARIABLE", compression_level=0),
        file_of(clip, format="WAV"),
    )
    files = {
        "without the frame that counts": (mp3[mp3.index(mp3[:2], mp3.index(b"Xing")) :], 5),
        "joined": (mp3 + file_of(clip, 2 * RATE, format="MP3") + mp3, 12.5),
        "never closed": (wav[:4] + bytes(4) + wav[8:40] + bytes(4) + wav[44:], 5),
    }
    for name, (content, seconds) in files.items():
        (tmp_path / name).write_bytes(content)
        for given in (content, tmp_path / name):
            transcript = frozen("ctc").transcribe(given)
            assert (bool(transcript.text), transcript.seconds) == (True, pytest.approx(seconds, abs=0.4)), (
                name
            )
    for name in ("joined", "never closed"):
        piped = subprocess.run(
            ["rushlight", "transcribe", FROZEN / "ctc.pte", "-"], input=files[name][0], capture_output=True
        )
        assert b"try it as a file" in piped.stderr


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3"])
def test_a_file_that_is_cut_off_gives_its_start(kind, whisper, speech):
    content, heard = file_of(speech[: 12 * RATE], format=kind), []
    try:
        heard += whisper.transcribe(content[: len(content) // 2])
    except rushlight.InputError as error:
        assert re.search(r"cut off after [4-7]\.\d seconds", str(error))
    assert "keeper" in heard[0].text.lower()


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (b"", {}, "is empty"),
        (b"RIFF" + bytes(99), {}, "cannot be read as WAV, FLAC, Ogg or MP3"),
        (np.float32([0, np.nan]), {}, "a sample of nan"),
        (np.zeros(9), {"rate": 1}, "1 samples per second"),
        (np.zeros((300, 300)), {}, "one axis, or another for channels"),
        (np.arange(9), {}, "int64"),
        (np.zeros(9), {"language": "Klingon"}, "no language 'klingon'; choose from af, am"),
        (None, {}, "not a NoneType"),
    ],
)
def test_wrong_sound(given, options, message, whisper):
    with pytest.raises(rushlight.InputError, match=message):
        str(whisper.transcribe(given, **options))


def test_the_command_writes_each_format(pretrained, whisper, speech, tmp_path):
    (tmp_path / "talk.flac").write_bytes(file_of(speech[: 12 * RATE], format="FLAC"))
    segments = whisper.transcribe(tmp_path / "talk.flac").segments

    def run(*words, **options):
        return subprocess.run(
            ["rushlight", "transcribe", pretrained(TINY, "auto"), *words],
            cwd=tmp_path,
            capture_output=True,
            **options,
        )

    piped = run("-", input=file_of(speech[: 12 * RATE], format="WAV"))
    assert piped.stdout.decode().splitlines() == [each.text for each in segments]
    for name in ("a.JSON", "a.srt", "a.vtt"):
        run("talk.flac", "-o", name, check=True)
    assert [
        tuple(each.values())[1:] for each in json.loads((tmp_path / "a.JSON").read_text())["segments"]
    ] == segments
    cues = [f"00:00:{each.start:06.3f} --> 00:00:{each.end:06.3f}" for each in segments]
    numbered = (f"{i + 1}\n{cues[i].replace('.', ',')}\n{each.text}\n\n" for i, each in enumerate(segments))
    assert (tmp_path / "a.srt").read_text() == "".join(numbered)
    assert (tmp_path / "a.vtt").read_text() == "WEBVTT\n\n" + "".join(
        f"{cue}\n{each.text}\n\n" for cue, each in zip(cues, segments, strict=True)
    )
    assert b"is also an input" in run("talk.flac", "-o", "talk.flac", "--format=srt").stderr
    assert b"give --format" in run("talk.flac", "-o", "a.doc").stderr


def peak_megabytes(model, clip, minutes, folder):
    with soundfile.SoundFile(folder / "long.wav", "w", 22050, 2) as file:
        while file.frames < minutes * 60 * 22050:
            file.write(np.stack([scipy.signal.resample_poly(clip, 441, 320)] * 2, 1))
    line = ["/usr/bin/time", "-f%M", "rushlight", "transcribe", model, folder / "long.wav"]
    # Whether the system has a huge page to give is chance, and each adds up to 2 MB.
    prctl, no_huge_pages = ctypes.CDLL(None).prctl, (41, 1, 0, 0, 0)
    result = subprocess.run(
        line, capture_output=True, text=True, check=True, preexec_fn=lambda: prctl(*no_huge_pages)
    )
    assert len(result.stdout) > 10 * minutes
    # The text itself is kept, whole and in segments.
    return int(result.stderr) / 1000 - 8 * len(result.stdout) / 1e6


@pytest.mark.parametrize("name", sliced(["ctc", "speech_decoder", TINY], "ctc"))
def test_an_hour_takes_no_more_memory_than_five_minutes(name, pretrained, speech, tmp_path):
    model = pretrained(name, "auto") if name == TINY else FROZEN / f"{name}.pte"
    short, long = (peak_megabytes(model, speech, minutes, tmp_path) for minutes in (5, 60))
    print(f"{name}: {short:.1f} MB for five minutes, and {long:.1f} for an hour")
    assert long < short + 1.5
