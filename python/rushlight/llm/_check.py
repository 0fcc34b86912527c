"""Holds a language model's logits against those of transformers.

Rounding to a few bits would hide a fault in the architecture. So the exported graph is checked first, in
PyTorch and in float32, which serves every format and target. The compiled program is checked after it.
"""

import math
import random
import re
from collections.abc import Callable, Iterator, Mapping
from inspect import signature
from typing import Any

import torch

from rushlight._errors import Error, InputError, UnsupportedError
from rushlight._program import Program
from rushlight._quantization import Quantization
from rushlight.llm import _generate
from rushlight.llm._language import Language
from rushlight.llm._streamed import Product, exact_product, logits_of, widened

_PASSAGE = (
    "The keeper climbed the stairs at dusk, as he had done for 31 years, and lit the lamp. Far out at sea, "
    'a small boat saw the light and turned towards the harbour. "We will be home before the storm," said the '
    "captain. By midnight the wind had risen, and rain was beating against the windows of the tower."
)
# Settings that may count the positions after which attention changes.
_WINDOW = "window|chunk|span|local|topk"
_REACH = f"{_WINDOW}|block|position|length|_len$|floor_scale"
_PROMPT = 17
# Multiplications that a pass may take before it is cut short, with the real weights and in attention.
_WEIGHTS_BUDGET = 4e10
_ATTENTION_BUDGET = 1e9
_FOLDED_DEPTH = 64
# The decibels that pass at once, and the relative error of a layer that may explain fewer. Float32 gives
# about 110 dB and eight bits 35, and logits that have nothing to do with the right ones give -3.
_IN_FLOAT = 70, 1e-6
_ROUNDED = 10, 0.05
# How far under the result of that error another draw of it can fall.
_MARGIN = 10


class MismatchError(UnsupportedError):
    """The model did not give the logits of transformers."""


class Check:
    """Keeps transformers' logits, so that the model can be let go before it is compiled."""

    def __init__(self, model: Any, tokenizer: Any, language: Language) -> None:
        config = model.config.get_text_config()
        self._kind, self._chunk = config.model_type, language.chunk
        self._is_recurrent = language.is_recurrent
        self._tokens = _tokens(model, tokenizer, language)[: _telling_length(model, language)]
        self._few_tokens = self._tokens[: max(3 * _PROMPT, int(_WEIGHTS_BUDGET / model.num_parameters()))]
        if language.is_recurrent:
            # Until it is compiled, the graph is right for one token at a time.
            self._tokens, self._chunk = self._tokens[: 2 * _PROMPT], 1
        self._wanted = self._reference(model, self._few_tokens, exact_product)
        if not self._wanted.isfinite().all():
            raise InputError("the model's logits hold NaN or infinity in transformers too; mend its weights")

    def exported(self, program: Any, model: Any) -> None:
        """Folded weights make a long text cheap. Only the real ones can refuse a model."""
        for product in (_folded_product, exact_product):
            wanted = self._reference(model, self._tokens, product)
            ratios = _decibels(self._run_graph(program, product), wanted)
            if min(ratios) >= _IN_FLOAT[0]:
                return
        cause = "most likely it computes positions or masks in a way that does not suit a cache of fixed size"
        self._judge(ratios, self._tokens, wanted, _IN_FLOAT, lambda: model, cause)

    def compiled(self, program: Program, quantization: Quantization | None, load: Callable[[], Any]) -> str:
        """Returns a line for the report. `quantization` is what the user asked for."""
        if program.partitions:
            return "the exported model gives the logits of transformers; the target's program was not run"
        ours, tokens = _generate.load(program), self._few_tokens
        try:
            got = torch.stack([torch.tensor(ours.logits(tokens[:end])) for end in _ends(len(tokens))])
        except Error as error:
            raise MismatchError(f"once compiled, this {self._kind} model fails to run: {error}") from error
        ratios = _decibels(got, self._wanted)
        if not got.isfinite().all():
            raise MismatchError(
                f"once compiled, this {self._kind} model gives NaN or infinite logits, and in transformers "
                "it does not; choose a wider format or cache"
            )
        if quantization is None:
            self._judge(ratios, tokens, self._wanted, _IN_FLOAT, load, "the compiler gets it wrong")
        elif not _accepts_any_loss(quantization):
            cause = f"it does not survive the format {quantization.format}, so choose a wider one"
            self._judge(ratios, tokens, self._wanted, _ROUNDED, load, cause)
        return f"the logits agree with those of transformers to {min(ratios):.1f} dB at the worst place tried"

    def _judge(
        self,
        ratios: list[float],
        tokens: list[int],
        wanted: Any,
        standard: tuple[float, float],
        load: Callable[[], Any],
        cause: str,
    ) -> None:
        least, error = standard
        if min(ratios) < least:
            # Some models, above all random ones, magnify any rounding.
            disturbed = self._reference(load(), tokens, _disturbed_product(error))
            least = min(least, min(_decibels(disturbed, wanted)) - _MARGIN)
        for end, ratio in zip(_ends(len(tokens)), ratios, strict=True):
            if ratio < least:
                raise MismatchError(
                    f"this {self._kind} model's logits differ from those of transformers: after {end} "
                    f"token{'s' * (end > 1)} they agree to {ratio:.1f} dB, and {least:.1f} are needed; "
                    f"{cause}"
                )

    def _reference(self, model: Any, tokens: list[int], product: Product) -> Any:
        rows = torch.tensor(_ends(len(tokens))) - 1
        keywords = {"logits_to_keep": rows} if "logits_to_keep" in signature(model.forward).parameters else {}
        try:
            with torch.no_grad():
                logits = logits_of(model, tokens, product, **keywords)
        except Exception as error:
            raise UnsupportedError(
                f"transformers cannot run this {self._kind} model on {len(tokens)} tokens: {error}"
            ) from error
        return logits if keywords else logits[rows]

    def _run_graph(self, program: Any, product: Product) -> Any:
        """Calls it as generation will."""
        held, parameters = program.state_dict | program.constants, set(program.graph_signature.parameters)

        def fresh_state(name: str) -> Any:
            is_matrix = name in parameters and held[name].ndim > 1
            return widened(held[name], product) if is_matrix else held[name].detach().clone()

        names = [spec.target for spec in program.graph_signature.input_specs if spec.target is not None]
        rows, done = [], 0
        try:
            for end in _ends(len(self._tokens)):
                if done == 0 or (self._is_recurrent and end <= done):
                    state, done = [fresh_state(name) for name in names], 0
                for position in range(min(done, end - 1), end, self._chunk):
                    fresh = torch.tensor([self._tokens[position : min(position + self._chunk, end)]])
                    with torch.no_grad():
                        logits = program.graph_module(*state, fresh, torch.tensor([position]))[-1]
                rows.append(logits[0].clone())
                done = end
        except Exception as error:
            raise UnsupportedError(
                f"once exported, this {self._kind} model fails on a text of {end} tokens: {error}"
            ) from error
        return torch.stack(rows)


def _ends(length: int) -> list[int]:
    """A prompt and a cached step, the same at the far end, and a fresh start over the used cache."""
    return [*sorted({min(_PROMPT, length - 1), min(_PROMPT + 1, length), length - 1, length}), 1]


def _tokens(model: Any, tokenizer: Any, language: Language) -> list[int]:
    """Prose, then the tokens that a model may treat apart, and then any."""
    count = model.get_input_embeddings().weight.shape[0]
    config = model.config.get_text_config()
    special = [getattr(config, f"{name}_token_id", None) for name in ("pad", "bos")] + language.stop_tokens
    given = language.prefix + tokenizer.encode(_PASSAGE, add_special_tokens=False)[:96]
    tokens = [token % count for token in given + special if isinstance(token, int)]
    return tokens + random.Random(0).choices(range(min(count, len(tokenizer))), k=language.context)


def _telling_length(model: Any, language: Language) -> int:
    """Past a chunk and well past every window, or the whole context where that is cheap."""
    config = model.config.get_text_config()
    count, width = model.get_input_embeddings().weight.shape
    per_token = config.num_hidden_layers * language.context * width + count * min(width, _FOLDED_DEPTH)
    if language.context * per_token <= _ATTENTION_BUDGET:
        return language.context
    reach = max((each for each in _reaches(config.to_dict(), _REACH) if each < language.context), default=0)
    return min(language.context, max(language.chunk + 2 * _PROMPT, past(reach)))


def past(window: int) -> int:
    return window * 9 // 8 + 2 * _PROMPT


def windows_of(model: Any) -> list[int]:
    return list(_reaches(model.config.get_text_config().to_dict(), _WINDOW))


def _reaches(settings: Mapping[Any, Any], names: str) -> Iterator[int]:
    for name, value in settings.items():
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, Mapping):
                yield from _reaches(each, names)
            elif isinstance(each, int) and re.search(names, str(name)):
                yield each


def _folded_product(rows: Any, matrix: Any) -> Any:
    """That of another matrix, whose first few rows repeat. Every channel still counts."""
    depth = min(len(matrix), _FOLDED_DEPTH)
    padded = torch.nn.functional.pad(rows, (0, -len(matrix) % depth))
    return padded.unflatten(1, (-1, depth)).sum(1) @ matrix[:depth].float()


def _disturbed_product(error: float) -> Product:
    generator = torch.Generator().manual_seed(0)

    def product(rows: Any, matrix: Any) -> Any:
        result = exact_product(rows, matrix)
        return result * (1 + error * torch.randn(result.shape, generator=generator))

    return product


def _decibels(got: Any, wanted: Any) -> list[float]:
    """The signal-to-noise ratio of each row. What all logits of a row share changes no probability."""
    signal, noise = (each.var(1).tolist() for each in (wanted.double(), got.double() - wanted.double()))
    return [
        math.inf if error == 0 else 10 * math.log10(power / error) if power / error > 0 else -math.inf
        for power, error in zip(signal, noise, strict=True)
    ]


def _accepts_any_loss(quantization: Quantization) -> bool:
    """Whoever names four bits, or turns the guard off, gets the figure and no refusal."""
    formats: list[Any] = [quantization, *quantization.overrides.values()]
    return quantization.least_cosine == 0 or any(each.format.lower().endswith("w4") for each in formats)
