import dataclasses
import gc
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

from rushlight import _export, _native, _progress, _quantization, targets
from rushlight._compile import Options
from rushlight._errors import InputError
from rushlight._model import checked_integer
from rushlight._program import Path, Program, optional_path, path_text
from rushlight._quantization import Quantization
from rushlight._samples import sampler
from rushlight.llm import _generate, _language, _texts
from rushlight.llm._sources import Sources

# Longer chunks of a prompt are no faster, and a reply can be cancelled only between two.
_CHUNK = 256
# An NPU pads a short prompt to a whole chunk.
_FIXED_CHUNK = 32
_BLOCK = 32
# The graph is exported for a cache of this length. Where the compiler makes pages of it, any length will do.
_EXPORTED_CONTEXT = 2048
# For a model that states no limit, or a far larger one.
_LONGEST_CONTEXT = 1 << 20
# Checking beyond a longer window takes minutes, so by default the context ends there.
_LONGEST_WINDOW = 8192
# Calibration holds the model in float32, so beyond this many weights it is done only on request.
_MOST_CALIBRATED = 650e6
# How many tokens a model writes for calibration, and on how many the harm is measured. A large model gets
# fewer of those: as many as this many multiplications allow, but at least two texts.
_CALIBRATED_TOKENS = 2048
_MEASURED_TOKENS = 768
_MEASURING_BUDGET = 1.2e11


class _Compiled(Program):
    """A program that also knows what was read, chosen and measured in Python."""

    def __init__(self, program: Program, notes: list[str], sources: Sources) -> None:
        super().__init__(program._native)
        self._notes, self._sources = notes, sources

    def save(self, path: Path, *, data: Path | None = None) -> None:
        self._sources.refuse_to_replace(path_text(path, "the file to save to"))
        super().save(path, data=data)

    @property
    def report(self) -> str:
        return super().report + "".join(f"{note}\n" for note in self._notes)


def compile(
    name_or_folder: Any,
    quantize: Quantization | str | None = "auto",
    context: int | None = None,
    *,
    tokenizer: Any = None,
    target: str | targets.Target | Sequence[str | targets.Target] = "cpu",
    calibration: Iterable[str] | Path | None = None,
    verify: bool = True,
    dump: Path | None = None,
) -> Program:
    """Compiles a causal model of transformers, with its tokenizer, chat template and stop tokens.

    Args:
        name_or_folder: A name on the Hugging Face hub, a folder that `save_pretrained` wrote, or a loaded
            model, which is left as it was.
        quantize: "auto" gives each layer 4, 6 or 8 bits, by the harm that rounding it does. The others are
            "da8w4", "da8w6", "da8w8", a `Quantization`, and None or "float" for float32.
        context: How many tokens a prompt and its reply can have together. By default it is the model's limit.
        tokenizer: That of a loaded model, or one to use in place of the folder's.
        calibration: Texts like those that the model will meet, or the path of a file of text. With them, each
            weight is rounded so as to make up for the errors of others. "auto" has the model write some.
        verify: Whether to refuse a model whose logits differ from those of transformers.
        dump: A folder that gets the graph after each stage.
    """
    if hasattr(quantize, "apply_chat_template") and tokenizer is None:
        tokenizer, quantize = quantize, "auto"
    is_loaded = hasattr(name_or_folder, "forward")
    name = None if is_loaded else path_text(name_or_folder, "the model's name or folder")
    if context is not None and (context := checked_integer("context", context, 32)) < 3:
        raise InputError(f"the context is {context}, but must be at least 3")
    devices = targets._in_plain_form(target)
    asked = _asked_format(quantize, _has_fixed_sizes(devices))
    given = _texts.read(calibration)
    if given is not None and asked is None:
        raise InputError("there is calibration text, but no format to quantize to; name one, such as da8w4")

    try:
        import torch
        import transformers  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"compiling needs transformers; run: pip install 'rushlight[llm]' ({error})"
        ) from error
    from rushlight.llm._load import borrowed, load

    def source() -> tuple[Any, Any]:
        return (name_or_folder, tokenizer) if name is None else load(name, tokenizer)

    job = _Job(source, asked, isinstance(quantize, str), target, given, verify, dump)
    is_for_cpu = _native.capabilities(devices, Options.runtime).runs_anywhere
    # Measuring harm takes gradients, whatever mode the caller is in.
    with torch.inference_mode(False), borrowed(name_or_folder, tokenizer) if is_loaded else nullcontext():
        program, notes, wanted = job.run(
            context, _EXPORTED_CONTEXT if is_for_cpu or not context else context, is_for_cpu
        )
        if is_for_cpu and (got := _generate.load(program, 1).context) < wanted:
            if context:
                program, notes, _ = job.run(context, context, is_for_cpu)
            else:
                notes.append(
                    f"the context is {got}, since its attention is not in pages; `context` sets another"
                )
    return _Compiled(program, notes, Sources(name, calibration))


@dataclasses.dataclass
class _Job:
    source: Callable[[], tuple[Any, Any]]
    """Gives the model and its tokenizer."""
    asked: Quantization | None
    may_widen_cache: bool
    target: Any
    texts: list[str] | None
    verify: bool
    dump: Path | None

    def run(
        self, context: int | None, most_exported: int, is_for_cpu: bool
    ) -> tuple[Program, list[str], int]:
        """The program, notes for its report, and the context that it has if its cache is in pages."""
        from rushlight.llm import _check, _decoder

        model, tokenizer = self.source()
        is_fixed = _has_fixed_sizes(targets._in_plain_form(self.target))
        language = _describe(model, tokenizer, context, most_exported, is_fixed)
        texts = None if self.texts is None else _texts.encoded(self.texts, tokenizer, language)
        with _progress.step("exporting"):
            exported, is_recurrent = _decoder.export(model, language.context, language.chunk, is_for_cpu)
        language = dataclasses.replace(language, is_recurrent=is_recurrent)
        check = None
        if self.verify:
            with _progress.step("checking the export against transformers"):
                check = _check.Check(model, tokenizer, language)
                check.exported(exported, model)
        with tempfile.TemporaryDirectory(prefix="rushlight-") as folder:
            path = os.path.join(folder, "model.pt2")
            _export.save(exported, path, {}, False)
            del exported
            notes: list[str] = []
            quantization = self.asked
            if quantization and quantization.format == "auto":
                with _progress.step("choosing each layer's bits"):
                    quantization, texts = _by_harm(
                        quantization, model, tokenizer, path, language, texts, notes
                    )
            elif quantization and is_fixed and texts is None:
                texts = _own_texts(model, tokenizer, path, language, _measured_tokens(model))
            quantization = None if quantization is None else _for_language(quantization, model)
            # The compiler reads the weights from the file, a few at a time.
            del model
            gc.collect()

            def checked(formats: Quantization | None) -> tuple[Program, list[str], int]:
                samples = texts and _texts.samples(texts, language)
                program = compile_exported(path, language, self.target, formats, samples, self.dump)
                if check:
                    with _progress.step("checking against transformers"):
                        notes.append(check.compiled(program, self.asked, lambda: self.source()[0]))
                return program, notes, language.longest_context

            try:
                return checked(quantization)
            except _check.MismatchError:
                if quantization is None or not self.may_widen_cache:
                    raise
            notes.append("the cache is in float32, since the check failed with one in float16")
            return checked(dataclasses.replace(quantization, cache="float32"))


def compile_exported(
    path: str,
    language: _language.Language,
    target: Any = "cpu",
    quantization: Quantization | None = None,
    samples: Any = None,
    dump: Path | None = None,
) -> Program:
    files: list[Any] = [("forward", path, dict[str, str](), sampler(samples, "calibration"), None)]
    devices, folder = targets._in_plain_form(target), optional_path(dump, "dump")
    for name, options in devices:
        if language.has_fixed_chunks and _has_fixed_sizes([(name, options)]):
            options["sizes"] = f"1+{language.chunk}"
    return Program(
        _native.compile(files, Options(devices, dump=folder, quantize=quantization, language=language))
    )


def _has_fixed_sizes(devices: list[tuple[str, dict[str, str]]]) -> bool:
    return _native.capabilities(devices, Options.runtime).has_fixed_sizes


def _describe(
    model: Any, tokenizer: Any, context: int | None, most_exported: int, is_fixed: bool
) -> _language.Language:
    from rushlight.llm._check import past, windows_of
    from rushlight.llm._decoder import longest_context

    limit, changing = longest_context(model)
    if context and limit and changing and context > limit:
        raise InputError(
            f"the context is {context}, but this model's {changing} positions change beyond {limit}"
        )
    longest = min(context or _LONGEST_CONTEXT, limit or context or _LONGEST_CONTEXT)
    windows = [each for each in windows_of(model) if each < longest]
    if not context:
        longest = min([longest, *(each for each in windows if each > _LONGEST_WINDOW)])
    # The check must see what happens beyond each window.
    exported = min(longest, max([most_exported, *(past(each) for each in windows if each < longest)]))
    chunk = min(_FIXED_CHUNK if is_fixed else _CHUNK, exported)
    language = _language.describe(tokenizer, model.generation_config, exported, chunk)
    return dataclasses.replace(language, has_fixed_chunks=is_fixed, longest_context=longest)


def _asked_format(quantize: Any, is_fixed: bool) -> Quantization | None:
    if quantize is None or (isinstance(quantize, str) and quantize.lower() in ("float", "none")):
        return None
    asked = _quantization.in_plain_form(quantize)
    asked = dataclasses.replace(asked, format=asked.format.lower(), cache=asked.cache.lower())
    if asked.format != "auto":
        return asked
    if asked != Quantization(asked.format, cache=asked.cache):
        raise InputError(
            "auto chooses each layer's format itself, so it takes no option but the cache; to set others, "
            "start from a format such as da8w6"
        )
    # An NPU's weights have one scale for each row, and four bits do too much harm with so few.
    return dataclasses.replace(asked, format="a16w8" if is_fixed else "auto")


def _by_harm(
    asked: Quantization,
    model: Any,
    tokenizer: Any,
    path: str,
    language: _language.Language,
    given: list[list[int]] | None,
    notes: list[str],
) -> tuple[Quantization, list[list[int]] | None]:
    """The formats for "auto", and the texts to calibrate on."""
    from rushlight.llm import _bits

    is_calibrated = given is not None or model.num_parameters() <= _MOST_CALIBRATED
    count = _CALIBRATED_TOKENS if is_calibrated else _measured_tokens(model)
    texts = given or _own_texts(model, tokenizer, path, language, count)
    with _progress.step("measuring what rounding does"):
        choice = _bits.choose(model, _texts.spread(texts, _measured_tokens(model)), is_calibrated)
    total = choice.weights.total()
    shares = ", ".join(f"{size / total:.0%} in {bits}" for bits, size in sorted(choice.weights.items()))
    notes.append(
        f"by their harm on {'the given' if given else 'its own'} text, linear layers and embeddings have "
        f"{sum(bits * size for bits, size in choice.weights.items()) / total:.1f} bits on average: {shares}; "
        f"that should add about {choice.harm:.1%} to the perplexity"
    )
    usual = choice.weights.most_common(1)[0][0]
    overrides = {f"module:model.{each}": Quantization(f"da8w{bits}") for each, bits in choice.bits.items()}
    # The harm was measured already.
    chosen = dataclasses.replace(asked, format=f"da8w{usual}", overrides=overrides, least_cosine=0)
    return chosen, texts if is_calibrated else None


def _measured_tokens(model: Any) -> int:
    return max(2 * _texts.OWN_LENGTH, min(_MEASURED_TOKENS, int(_MEASURING_BUDGET / model.num_parameters())))


def _own_texts(
    model: Any, tokenizer: Any, path: str, language: _language.Language, tokens: int
) -> list[list[int]]:
    """A draft writes them. It is faster than PyTorch, and the same on any number of threads."""
    language = dataclasses.replace(language, has_fixed_chunks=False)
    # That of a large model must take no more memory than its file will.
    bits = 8 if model.num_parameters() <= _MOST_CALIBRATED else 4
    formats = Quantization(f"da8w{bits}", block_size=_BLOCK, cache="float32")
    draft = compile_exported(path, language, "cpu", formats)
    vocabulary = min(len(tokenizer), model.config.get_text_config().vocab_size)
    with _progress.step("writing text to calibrate on"):
        return _texts.written_by(_generate.load(draft), language, vocabulary, tokens // _texts.OWN_LENGTH)


def _for_language(quantization: Quantization, model: Any) -> Quantization:
    """Activations have outliers that one scale for a row cannot hold, and logits feel every error."""
    from rushlight.llm import _bits

    def in_blocks(given: Any) -> Any:
        is_open = given.format == "da8w8" and given.block_size is None and given.per_channel is not False
        return dataclasses.replace(given, block_size=_BLOCK) if is_open else given

    head = model.get_output_embeddings()
    overrides: dict[str, Any] = {
        f"module:model.{name}": Quantization("da8w6")
        for name, module in model.named_modules()
        if module is head and quantization.format == "da8w4"
    }
    # Rounding would make a router choose other experts.
    overrides |= {
        f"module:model.{name}": Quantization("float")
        for name in _bits.routers(model)
        if quantization.format.startswith("da8")
    }
    overrides |= {name: each and in_blocks(each) for name, each in quantization.overrides.items()}
    adapted: Quantization = in_blocks(quantization)
    return dataclasses.replace(adapted, overrides=overrides)
