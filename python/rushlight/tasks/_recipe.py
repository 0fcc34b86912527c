"""What each kind of model gives the compiler."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from rushlight._errors import InputError
from rushlight._program import Program
from rushlight._quantization import Quantization
from rushlight.llm._language import Language

BY_ROWS = Quantization("da8w8")
IN_BLOCKS = Quantization("da8w8-b32")


@dataclass(frozen=True)
class Request:
    name: str
    context: int | None
    is_for_cpu: bool


@dataclass(frozen=True)
class Recipe:
    methods: dict[str, Any]
    """The exported programs. The first is `forward`."""
    settings: dict[str, Any] | None
    """As docs/format.md describes them. A model that only turns text into text needs none."""
    compare: Callable[[Program], Iterable[tuple[Any, Any]]]
    """Gives pairs of what the program computes and what the model does."""
    formats: tuple[Quantization, ...] = (BY_ROWS, IN_BLOCKS)
    """Those that "auto" tries, the fastest first."""
    exact: tuple[str, ...] = ()
    """Modules that stay in float32."""
    tokenizer: Any = None
    """That of the `tokenizers` library, for a model that writes no text."""
    language: Language | None = None
    sample: Callable[[Any], tuple[Any, ...]] | None = None
    """Turns one of the user's inputs into the method's, for calibration."""


def loaded(kind: Any, name: str, **options: Any) -> Any:
    """`kind` is a class of transformers, or a function like its `from_pretrained`."""
    try:
        return getattr(kind, "from_pretrained", kind)(name, trust_remote_code=False, **options)
    except Exception as error:
        raise InputError(f"transformers cannot load '{name}': {error}") from error


def loaded_model(kind: Any, name: str, *unused: str) -> Any:
    """In float32. Weights whose names end in one of `unused` may be missing."""
    model, found = loaded(kind, name, dtype="float32", output_loading_info=True)
    if missing := [key for key in found["missing_keys"] if not key.endswith(unused)]:
        raise InputError(
            f"'{name}' lacks weights that a {type(model).__name__} needs, such as {min(missing)}"
        )
    return model.eval()


def loaded_tokenizer(name: str) -> Any:
    import transformers

    from rushlight.llm._load import expect_tokenizer

    tokenizer = loaded(transformers.AutoTokenizer, name)
    expect_tokenizer(name, tokenizer)
    return tokenizer


def labels_of(config: Any) -> list[str]:
    return [str(config.id2label[number]) for number in range(config.num_labels)]


def activation_of(config: Any) -> Callable[[Any], Any]:
    """As in the pipelines of transformers."""
    if config.problem_type == "regression":
        return lambda logits: logits
    if config.problem_type == "multi_label_classification" or config.num_labels == 1:
        return lambda logits: logits.sigmoid()
    return lambda logits: logits.softmax(-1)
