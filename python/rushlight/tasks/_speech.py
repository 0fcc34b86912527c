"""Models that turn speech into text."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import transformers

from rushlight import _export, _model
from rushlight._errors import UnsupportedError
from rushlight._program import Program
from rushlight.llm._decoder import exporting
from rushlight.tasks import _seq2seq
from rushlight.tasks._recipe import IN_BLOCKS, Recipe, Request, loaded, loaded_model, loaded_tokenizer

_CTC_SECONDS = 30
# The first two formants of some vowels, in hertz.
_VOWELS = ((730, 1090), (270, 2290), (570, 840), (530, 1840), (300, 870))


def _babble(rate: int, seconds: int) -> Any:
    """Syllables of a voice whose pitch wanders, to check a model on."""
    random, syllables = np.random.default_rng(0), []
    for _ in range(4 * seconds):
        count, pitch = rate // 4, random.uniform(100, 180)
        harmonics = pitch * np.arange(1, 20)[:, None]
        gains = sum(
            1 / (1 + ((harmonics - formant) / 90) ** 2) for formant in _VOWELS[random.integers(len(_VOWELS))]
        )
        voice = (gains * np.sin(2 * np.pi * harmonics * np.cumsum(np.linspace(1, 0.9, count)) / rate)).sum(0)
        syllables.append(0.1 * voice * np.hanning(count) + random.normal(0, 0.003, count))
    return torch.tensor(np.concatenate(syllables), dtype=torch.float32)


class _LogMel(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self.hop = extractor.hop_length
        # For frames this short, a product with the transform's matrix is faster than an FFT.
        waves = torch.fft.rfft(torch.hann_window(extractor.n_fft, dtype=torch.float64).diag())
        self.register_buffer("waves", torch.cat([waves.real, waves.imag], 1).float())
        self.register_buffer("filters", torch.tensor(extractor.mel_filters, dtype=torch.float32).contiguous())

    def forward(self, samples: Any) -> Any:
        size = len(self.waves)
        before, after = samples[1 : size // 2 + 1].flip(0), samples[-(size // 2) - 1 : -1].flip(0)
        frames = torch.cat([before, samples, after]).unfold(0, size, self.hop)[:-1]
        real, imaginary = (frames @ self.waves).chunk(2, 1)
        levels = ((real * real + imaginary * imaginary) @ self.filters).clamp(min=1e-10).log10()
        # It keeps a range of 80 dB, and scales that to about -1 to 1.
        return (torch.maximum(levels, levels.max() - 8) / 4 + 1).T[None]


def decoder(request: Request) -> Recipe:
    model, tokenizer = (
        loaded_model(transformers.AutoModelForSpeechSeq2Seq, request.name),
        loaded_tokenizer(request.name),
    )
    extractor, own = loaded(transformers.AutoFeatureExtractor, request.name), model.generation_config
    if not all(hasattr(extractor, name) for name in ("mel_filters", "n_fft", "hop_length", "n_samples")):
        raise UnsupportedError(
            f"its {type(extractor).__name__} does not make a log-mel spectrogram of a fixed length, "
            "as Whisper's does"
        )
    if getattr(own, "no_timestamps_token_id", None) is None:
        raise UnsupportedError(
            "its generation_config.json has no no_timestamps_token_id; "
            "copy that file from the model that it was tuned from"
        )
    rate, window = extractor.sampling_rate, extractor.n_samples
    samples = _babble(rate, 8)[:window]
    features = extractor(samples.numpy(), sampling_rate=rate, return_tensors="pt")[model.main_input_name]
    padded = torch.nn.functional.pad(samples, (0, window - len(samples)))
    made = _seq2seq.recipe(
        request, model, tokenizer, _LogMel(extractor), padded, features, begin_suppress_tokens=None
    )
    assert made.language is not None
    names = getattr(sys.modules[type(tokenizer).__module__], "TO_LANGUAGE_CODE", {})
    settings = {
        "kind": "speech_decoder",
        "rate": rate,
        "window": window,
        "stop": made.language.stop_tokens[0],
        "no_timestamps": own.no_timestamps_token_id,
        "no_speech": own.no_timestamps_token_id - 1,
        "before_prompt": getattr(own, "prev_sot_token_id", None) or own.no_timestamps_token_id - 2,
        "timestamp_step": window // made.language.source_length,
        "latest_start": getattr(own, "max_initial_timestamp_index", None) or made.language.source_length,
        "banned_first": own.begin_suppress_tokens or [],
        "languages": {},
        "names": names,
    } | (_languages_and_tasks(own, names) if getattr(own, "is_multilingual", False) else {})
    return dataclasses.replace(made, settings=settings, exact=("front",))


def _languages_and_tasks(config: Any, names: dict[str, str]) -> dict[str, Any]:
    """A tuned model may name the only ones that it was trained with, and cannot be left to detect them."""
    languages = {name.strip("<|>"): token for name, token in config.lang_to_id.items()}
    language, task = getattr(config, "language", None), getattr(config, "task", None)
    # This is the older way to name them.
    forced = {} if language or task else dict(getattr(config, "forced_decoder_ids", None) or ())
    if language or forced.get(1):
        name = str(language).lower().strip("<|>")
        only = forced.get(1) or languages.get(names.get(name, name))
        languages = {code: token for code, token in languages.items() if token == only}
        if not languages:
            raise UnsupportedError("its generation_config.json names a language that is not in lang_to_id")
    tasks = dict(config.task_to_id)
    if task == "translate" or forced.get(2) == tasks["translate"]:
        tasks["transcribe"] = tasks["translate"]
    return {"languages": languages} | tasks


class _Ctc(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, normalizes: bool) -> None:
        super().__init__()
        self.model, self.normalizes = model, normalizes

    def forward(self, samples: Any) -> Any:
        if self.normalizes:
            samples = (samples - samples.mean()) / (samples.var(correction=0) + 1e-7).sqrt()
        return self.model(samples[None]).logits[0]


def _spellings(tokenizer: Any, count: int) -> list[str]:
    """A transcript is these with nothing between them."""
    blank, spellings = tokenizer.pad_token_id, []
    for token in range(count):
        shown = "" if token == blank else tokenizer.convert_ids_to_tokens(token) or ""
        shown = " " if shown == getattr(tokenizer, "word_delimiter_token", None) else shown
        spellings.append(shown.lower() if getattr(tokenizer, "do_lower_case", False) else shown)
    apart = [each for token in range(count) for each in (token, blank) if each is not None]
    theirs = tokenizer.decode(apart, clean_up_tokenization_spaces=False)
    if "".join(spellings).casefold().split() != theirs.casefold().split():
        raise UnsupportedError(
            f"its {type(tokenizer).__name__} does more than join letters into words, which is not supported"
        )
    return spellings


def ctc(request: Request) -> Recipe:
    # That weight only hides frames in training.
    model = loaded_model(transformers.AutoModelForCTC, request.name, "masked_spec_embed")
    extractor, tokenizer = (
        loaded(transformers.AutoFeatureExtractor, request.name),
        loaded_tokenizer(request.name),
    )
    if model.main_input_name != "input_values":
        raise UnsupportedError(
            f"this model takes {model.main_input_name}, and only CTC models that take samples are supported"
        )
    rate = extractor.sampling_rate
    samples, least, window = _babble(rate, 4), rate // 4, _CTC_SECONDS * rate
    wanted = model(**extractor(samples.numpy(), sampling_rate=rate, return_tensors="pt")).logits[0]
    spellings = _spellings(tokenizer, wanted.shape[1])
    with exporting(model):
        sizes = ({0: torch.export.Dim.DYNAMIC(min=least, max=window)},)
        exported = _export.export(_Ctc(model, extractor.do_normalize).eval(), (samples,), None, sizes, True)

    def compare(program: Program) -> Iterator[tuple[Any, Any]]:
        yield _model.load(program)(samples), wanted

    settings = {"kind": "ctc", "rate": rate, "window": window, "least": least, "spellings": spellings}
    return Recipe({"forward": exported}, settings, compare, (IN_BLOCKS,))
