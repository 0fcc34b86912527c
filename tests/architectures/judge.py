"""Compiles one architecture with default settings, and compares it with eager PyTorch on other inputs."""

import copy

import rushlight
import torch
from checks import assert_matches
from conformance.judge import Finding, Verdict
from noise import our_noise
from torch.utils._pytree import tree_map_only

from architectures.transformers_models import from_transformers, transformers_names
from architectures.vision import from_timm, from_torchvision, timm_names, torchvision_names

LIBRARIES = {
    "torchvision": (torchvision_names, from_torchvision),
    "timm": (timm_names, from_timm),
    "transformers": (transformers_names, from_transformers),
}
MOST_LINES = 20
# Some random networks magnify rounding. We may be so many times as far from PyTorch as it is from the truth.
ROUNDING_MARGIN = 4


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
        got = _tensors_of(rushlight.load(program, threads=1, seed=0)(*args, **kwargs))
        try:
            assert_matches(got, wanted)
        except AssertionError:
            assert_matches(got, wanted, ROUNDING_MARGIN * _own_error(model, args, kwargs, wanted))
    except Exception as error:
        return Finding(Verdict.WRONG if isinstance(error, AssertionError) else Verdict.FAILED, str(error))
    return Finding(Verdict.RIGHT)


def _own_error(model, args, kwargs, results):
    """Of float32 against float64, as a share of the largest result."""
    args, kwargs = tree_map_only(
        torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, (args, kwargs)
    )
    pairs = zip(results, _tensors_of(model.double()(*args, **kwargs)), strict=True)
    error = max(
        float((x - y).abs().max() / y.abs().max()) for x, y in pairs if x.is_floating_point() and x.any()
    )
    assert error < 0.01, "PyTorch's own result is noise"
    return error


def _tensors_of(result):
    if torch.is_tensor(result):
        return [result]
    if isinstance(result, dict) and "boxes" in result:
        # Rounding decides the order of detections whose scores nearly tie.
        order = (
            result["boxes"].float() @ torch.tensor([1, 0.731, 0.519, 0.287]) + 1000 * result["labels"]
        ).argsort()
        return [result["scores"], *(each[order] for each in result.values())]
    if hasattr(result, "__dict__") and not isinstance(result, dict | type):
        result = {name: value for name, value in vars(result).items() if not name.startswith("_")}
    items = (
        result.values() if isinstance(result, dict) else result if isinstance(result, list | tuple) else []
    )
    return [x for item in items for x in _tensors_of(item)]
