"""The two kinds of `if` on a tensor's numbers that can be exported: checks, and those on constants."""

import dis
import inspect
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.symbolic_shapes import (
    has_free_unbacked_symbols,
    statically_known_false,
    statically_known_true,
)
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

_WRITING = r".*[^_]_|__(setitem|set|i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor|lshift|rshift))__"


@contextmanager
def raising_at_run_time(kind: Any) -> Iterator[None]:
    """Makes `if wrong: raise ...` and `assert` into checks. It is for `Tensor` or `SymBool`."""
    original = kind.__bool__

    def truth(x: Any) -> bool:
        if torch.is_tensor(x):
            is_open = is_fake(x) and getattr(x, "constant", None) is None
        else:
            is_open = has_free_unbacked_symbols(x) and not (
                statically_known_true(x) or statically_known_false(x)
            )
        caller = inspect.currentframe().f_back  # type: ignore[union-attr]
        if not is_open or caller is None or (wanted := _outcome_that_goes_on(caller)) is None:
            return bool(original(x))
        place = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
        message = f"the model raises an error after its check at {place}"
        if torch.is_tensor(x):
            torch._assert_async(x.bool() == wanted, message)
        else:
            # Export drops some of the checks that it reasons with.
            torch.ops.aten._assert_scalar(x if wanted else torch.sym_not(x), message)
            torch._check(x if wanted else torch.sym_not(x))
        return wanted

    with mock.patch.object(kind, "__bool__", truth):
        yield


def _outcome_that_goes_on(frame: FrameType) -> bool | None:
    """Of the condition that the frame is at, if the other outcome can only end in a `raise`."""
    code = list(dis.get_instructions(frame.f_code))
    places = {each.offset: place for place, each in enumerate(code)}
    start = places.get(frame.f_lasti, 0)
    while code[start].opname in ("TO_BOOL", "EXTENDED_ARG"):
        start += 1
    if not re.fullmatch("POP_JUMP.*_(TRUE|FALSE)", code[start].opname):
        return None

    def only_raises(first: int) -> bool:
        waiting, seen = [first], set()
        while waiting:
            if (place := waiting.pop()) in seen or (name := code[place].opname) == "RAISE_VARARGS":
                continue
            if name.startswith(("RETURN", "YIELD", "RERAISE")) or place <= start:
                return False
            seen.add(place)
            waiting += [places[code[place].argval]] if code[place].opcode in dis.hasjrel + dis.hasjabs else []
            waiting += [] if re.fullmatch("JUMP_(ABSOLUTE|FORWARD|BACKWARD.*)", name) else [place + 1]
        return True

    jumps_if = code[start].opname.endswith("TRUE")
    if only_raises(start + 1):
        return jumps_if
    return not jumps_if if only_raises(places[code[start].argval]) else None


class ComputingOnConstants(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Tensors from outside the module, such as a scheduler's, keep their numbers, as does what they give.

    So do the buffers that are given by name. `used` gets the names of those that this befell.
    """

    def __init__(self, module: Any, buffers: dict[str, Any]) -> None:
        super().__init__()
        self.used: set[str] = set()
        self._module, self._buffers = module, buffers
        self._names: dict[int, str] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        target = kwargs.get("out", args[0] if args and re.fullmatch(_WRITING, func.__name__) else None)
        if any(map(_is_real, pytree.tree_leaves(target))):
            raise RuntimeError("a tensor that the model writes to is no constant")
        leaves, structure = pytree.tree_flatten((args, kwargs))
        names = [self._names.get(id(x), "") for x in leaves]
        known = [self._buffers.get(name, x) for name, x in zip(names, leaves, strict=True)]
        traced = [x for x in known if isinstance(x, torch.Tensor | torch.SymInt | torch.SymFloat)]
        if traced and all(map(_is_real, traced)) and target is None and func.__name__ != "__get__":
            with torch._C.DisableTorchFunction(), _disable_current_modes():
                before, (real_args, real_kwargs) = torch.get_rng_state(), structure.unflatten(known)
                result = func(*real_args, **real_kwargs)
                if torch.equal(before, torch.get_rng_state()):
                    self.used.update(filter(None, names))
                    return result
        return func(*args, **kwargs)

    @contextmanager
    def inside_forward(self) -> Iterator[None]:
        forward = self._module.forward

        @wraps(forward)
        def inside(*args: Any, **kwargs: Any) -> Any:
            # By now, export has put fake tensors in the places of the buffers.
            fakes = dict(self._module.named_buffers())
            self._names = {id(x): name for name, x in fakes.items()}
            with self:
                return forward(*args, **kwargs)

        with mock.patch.object(self._module, "forward", inside):
            yield


def _is_real(x: Any) -> bool:
    return type(x) is torch.Tensor and not is_fake(x)
