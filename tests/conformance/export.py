"""Turns an operator's samples into exported programs, each with its inputs and eager PyTorch's outputs."""

import io
import random
from contextlib import nullcontext, redirect_stderr
from itertools import pairwise

import numpy as np
import torch
from rushlight._adjustments import adjusted
from torch.utils import _pytree as pytree

from conformance.cases import Case, write_index
from conformance.compare import assert_same_outputs
from conformance.operators import OPERATORS, group_of

TRIES_PER_STRETCH = 4


class SampleModule(torch.nn.Module):
    """Calls an operator with a sample's arguments, of which the tensors have become inputs."""

    def __init__(self, op, sample):
        super().__init__()
        self.op = op
        self.leaves, self.structure = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def fresh_inputs(self):
        """Copies, because some operators write to their arguments."""
        return tuple(leaf.detach().clone() for leaf in self.leaves if torch.is_tensor(leaf))

    def forward(self, *tensors):
        inputs = iter(tensors)
        leaves = [next(inputs) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        results = tuple(pytree.tree_leaves(self.op(*args, **kwargs)))
        return _without_signs(self.op.name, results)


def _without_signs(name, results):
    """Vectors are unique only up to signs and bases, so what they must satisfy stands for them."""
    if name not in ("svd", "linalg.svd", "linalg.eigh"):
        return results
    left, values, right = (results[1], *results) if name == "linalg.eigh" else results
    right, count = right.mT if name == "linalg.svd" else right, values.shape[-1]
    product = (left[..., :count] * values[..., None, :]) @ right[..., :count].mT
    return values, product, left.mT @ left, right.mT @ right


def export_operator(operator, samples, folder):
    """Exports up to `samples` samples in float32, and half as many each in int64 and bool."""
    op = OPERATORS[operator]
    folder.mkdir(parents=True, exist_ok=True)
    half = (samples + 1) // 2
    cases = []
    for dtype, count in {torch.float32: samples, torch.int64: half, torch.bool: half}.items():
        if op.supports_dtype(dtype, "cpu"):
            cases += _export_spread(op, dtype, count, folder)
    write_index(folder, cases)


def stretches_of(op, dtype, count):
    """A few numbered samples from each of `count` stretches of the list, whose neighbours are alike."""
    # The database draws from all three generators, and a sample must not depend on what ran before it.
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    samples = list(op.sample_inputs("cpu", dtype))
    chooser = random.Random(f"{op.full_name} {dtype}")
    for start, stop in pairwise(len(samples) * part // count for part in range(count + 1)):
        indices = chooser.sample(range(start, stop), min(stop - start, TRIES_PER_STRETCH))
        yield [(index, samples[index]) for index in indices]


def _export_spread(op, dtype, count, folder):
    for stretch in stretches_of(op, dtype, count):
        for index, sample in stretch:
            case = Case(folder, f"{_type_name(dtype)}-{index}", describe(sample))
            if _try_export(SampleModule(op, sample), case):
                yield case
                break


def _try_export(module, case):
    """A sample counts only if its saved program, run by PyTorch, is not random and equals eager mode."""
    is_decomposition = group_of(module.op.full_name) == "decompositions"
    try:
        expected = module(*module.fresh_inputs())
        # A failed export prints its partial graph.
        with redirect_stderr(io.StringIO()), adjusted() if is_decomposition else nullcontext():
            torch.export.save(torch.export.export(module, module.fresh_inputs()), case.program)
        reloaded = torch.export.load(case.program).module()
        random_state = torch.get_rng_state()
        assert_same_outputs(reloaded(*module.fresh_inputs()), expected)
        assert torch.equal(torch.get_rng_state(), random_state)
    except Exception:
        case.program.unlink(missing_ok=True)
        return False
    torch.save((module.fresh_inputs(), expected), case.values)
    return True


def describe(sample):
    def show(value):
        if torch.is_tensor(value):
            return f"{_type_name(value.dtype)}{list(value.shape)}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(show, value))}]"
        return repr(value)

    positional = [show(value) for value in (sample.input, *sample.args)]
    return ", ".join(positional + [f"{name}={show(value)}" for name, value in sample.kwargs.items()])


def _type_name(dtype):
    return str(dtype).removeprefix("torch.")
