"""Compiles one architecture with default settings, and compares it with eager PyTorch on other inputs."""

import copy

import rushlight
import torch
from checks import assert_matches
from conformance.judge import Finding, Verdict
from noise import our_noise

from architectures.transformers_models import from_transformers, transformers_names
from architectures.vision import from_timm, from_torchvision, timm_names, torchvision_names

LIBRARIES = {
    "torchvision": (torchvision_names, from_torchvision),
    "timm": (timm_names, from_timm),
    "transformers": (transformers_names, from_transformers),
}
MOST_LINES = 20


def all_names():
    return [f"{library}/{name}" for library, (names, _) in LIBRARIES.items() for name in names()]


@torch.no_grad()
def judge(full_name):
    """UNEXPORTABLE means here that the model could not be built, or that eager PyTorch does not run it."""
    library, name = full_name.split("/")
    torch.manual_seed(0)
    try:
        model, draw = LIBRARIES[library][1](name)
        example, (args, kwargs) = draw(), draw()
        wanted = _tensors_of(copy.deepcopy(model)(*args, **kwargs))
        assert wanted and all(x.isfinite().any() for x in wanted if x.numel())
    except Exception as error:
        return Finding(Verdict.UNEXPORTABLE, repr(error))
    try:
        program = rushlight.compile(model, example[0], kwargs=example[1])
    except Exception as error:
        is_clear = isinstance(error, rushlight.Error) and len(str(error).splitlines()) < MOST_LINES
        return Finding(Verdict.REFUSED if is_clear else Verdict.FAILED, str(error))
    try:
        if program._native.is_random:
            with our_noise(0):
                wanted = _tensors_of(model(*args, **kwargs))
        assert_matches(_tensors_of(rushlight.load(program, threads=1, seed=0)(*args, **kwargs)), wanted)
    except Exception as error:
        return Finding(Verdict.WRONG if isinstance(error, AssertionError) else Verdict.FAILED, str(error))
    return Finding(Verdict.RIGHT)


def _tensors_of(result):
    if torch.is_tensor(result):
        return [result]
    if hasattr(result, "__dict__") and not isinstance(result, dict | type):
        result = {name: value for name, value in vars(result).items() if not name.startswith("_")}
    items = (
        result.values() if isinstance(result, dict) else result if isinstance(result, list | tuple) else []
    )
    return [x for item in items for x in _tensors_of(item)]
