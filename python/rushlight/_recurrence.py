"""Forms of PyTorch's recurrent layers and packed sequences that export can trace for any lengths.

Each takes the original first, and leaves real tensors to it.
"""

from functools import cache
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch._subclasses.fake_tensor import is_fake


def padded_shapes(original: Any, x: Any, state: Any, *rest: Any) -> Any:
    if not is_fake(x):
        return original(x, state, *rest)
    *_, is_bidirectional, is_batch_first = rest
    y, *last = _results_like(x.transpose(0, 1) if is_batch_first else x, state, is_bidirectional)
    return y.transpose(0, 1) if is_batch_first else y, *last


def packed_shapes(original: Any, rows: Any, counts: Any, state: Any, *rest: Any) -> Any:
    return _results_like(rows, state, rest[-1]) if is_fake(rows) else original(rows, counts, state, *rest)


def _results_like(x: Any, state: Any, is_bidirectional: bool) -> Any:
    parts = state if isinstance(state, tuple | list) else [state]
    shape = [*x.shape[:-1], parts[0].shape[2] * (2 if is_bidirectional else 1)]
    return _unknown()(x, shape), *(_unknown()(x, list(part.shape)) for part in parts)


@cache
def _unknown() -> Any:
    """Gives a tensor of a shape. If a shape rule were ever traced, the compiler would refuse this."""
    torch.library.define("rushlight::unknown", "(Tensor like, SymInt[] size) -> Tensor")
    torch.library.register_fake("rushlight::unknown", lambda like, size: like.new_empty(size))
    return torch.ops.rushlight.unknown.default


def pack(original: Any, x: Any, lengths: Any, is_batch_first: bool) -> Any:
    if not is_fake(x):
        return original(x, lengths, is_batch_first)
    x = x.transpose(0, 1) if is_batch_first else x
    is_fine = (lengths > 0) & (lengths <= x.shape[0]) & (lengths == lengths.cummin(0).values)
    message = "each length must be from 1 to the padded one, and with enforce_sorted they must not rise"
    torch._assert_async(is_fine.all(), message)
    longest = lengths[0].item()
    torch._check(longest >= 1)
    torch._check(longest <= x.shape[0])
    is_real = torch.arange(longest)[:, None] < lengths
    counts = is_real.sum(1)
    counts.known_batch = x.shape[1]
    return x.narrow(0, 0, longest)[is_real], counts


def pad(original: Any, rows: Any, counts: Any, is_batch_first: bool, filler: float, length: Any) -> Any:
    if not is_fake(rows):
        return original(rows, counts, is_batch_first, filler, length)
    is_real = torch.arange(_batch_of(counts)) < F.pad(counts, (0, length - counts.shape[0]))[:, None]
    places = is_real.flatten().cumsum(0).view_as(is_real) - 1
    x = torch.where(is_real[(..., *[None] * (rows.dim() - 1))], rows[places], rows.new_full((), filler))
    return x.transpose(0, 1) if is_batch_first else x, is_real.sum(0)


def forward(original: Any, self: Any, input: Any, hx: Any = None) -> Any:
    if not isinstance(input, torch.nn.utils.rnn.PackedSequence) or not is_fake(input.data):
        return original(self, input, hx)
    if hx is None:
        front = self.num_layers * (2 if self.bidirectional else 1), _batch_of(input.batch_sizes)
        hx = input.data.new_zeros(*front, self.proj_size or self.hidden_size)
        if self.mode == "LSTM":
            hx = hx, input.data.new_zeros(*front, self.hidden_size)
    with mock.patch.object(type(self), "check_forward_args", lambda *_: None):
        return original(self, input, hx)


def _batch_of(counts: Any) -> Any:
    return counts.known_batch if hasattr(counts, "known_batch") else counts[0].item()
