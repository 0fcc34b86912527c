"""Layers with convolution or state-space state.

Their code for a whole text cannot be exported for any length, but their code for one token takes any batch.
So they get the tokens as a batch, and the compiler makes each start from the state that the one before left.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicCache


def _name(kind: str, layer: int, index: int) -> str:
    return f"{kind}_{layer}_{index}"


class Recurrences:
    """Finds the modules that keep such state, and its shapes, by watching the model read two tokens."""

    def __init__(self, model: Any, cache_keyword: str, may_have_any: bool) -> None:
        self.shapes: dict[str, Any] = {}
        self._modules: list[Any] = []
        if may_have_any:
            self._watch(model, cache_keyword)

    def _watch(self, model: Any, cache_keyword: str) -> None:
        stack: list[Any] = []
        writers: dict[Any, list[Any]] = {}

        class Watched(DynamicCache):  # type: ignore[misc]
            def update_conv_state(self, *args: Any, **kwargs: Any) -> Any:
                writers[stack[-1]] = stack[:-1]
                return super().update_conv_state(*args, **kwargs)

            def update_recurrent_state(self, *args: Any, **kwargs: Any) -> Any:
                writers[stack[-1]] = stack[:-1]
                return super().update_recurrent_state(*args, **kwargs)

        def leave(*_: Any) -> None:
            stack.pop()

        cache = Watched(config=model.config)
        with ExitStack() as hooks, torch.no_grad():
            for module in model.modules():
                hooks.enter_context(module.register_forward_pre_hook(lambda module, _: stack.append(module)))
                hooks.enter_context(module.register_forward_hook(leave))
            model(input_ids=torch.zeros(1, 2, dtype=torch.int64), use_cache=True, **{cache_keyword: cache})
        self._modules = [module for module, outer in writers.items() if writers.keys().isdisjoint(outer)]
        for layer, held in enumerate(cache.layers):
            for kind in ("conv", "recurrent"):
                for index, state in getattr(held, f"{kind}_states", {}).items():
                    if state is not None:
                        # Channels are last in memory, where a convolution wants them.
                        self.shapes[_name(kind, layer, index)] = (state.mT if kind == "conv" else state).shape

    @contextmanager
    def tokens_as_batch(self) -> Iterator[None]:
        def before(_: Any, args: Any, kwargs: Any) -> Any:
            if args:
                return (args[0].transpose(0, 1), *args[1:]), kwargs
            return args, kwargs | {"hidden_states": kwargs["hidden_states"].transpose(0, 1)}

        def after(_: Any, __: Any, result: Any) -> Any:
            return (
                (result[0].transpose(0, 1), *result[1:])
                if isinstance(result, tuple)
                else result.transpose(0, 1)
            )

        with ExitStack() as hooks:
            for module in self._modules:
                hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(after))
            yield


class RecurrentCache(Cache):  # type: ignore[misc]
    """Gives each of `count` tokens a copy of the state in the holder's buffers."""

    def __init__(self, layers: list[Any], holder: Any, count: Any) -> None:
        super().__init__(layers=layers)
        self._holder, self._count = holder, count
        self._rows: dict[str, Any] = {}

    def _state(self, name: str) -> Any:
        if name not in self._rows:
            buffer = getattr(self._holder, name)
            # Before the export, the model runs in the type of its weights.
            dtype = buffer.dtype if torch.compiler.is_exporting() else self._holder.model.dtype
            self._rows[name] = buffer.expand(self._count, *buffer.shape[1:]).to(dtype, copy=True)
        return self._rows[name]

    def store(self) -> None:
        for name, rows in self._rows.items():
            getattr(self._holder, name).copy_(rows[-1:])

    def get_conv_state(self, layer_idx: int, state_idx: int = 0) -> Any:
        return self._state(_name("conv", layer_idx, state_idx)).mT

    def update_conv_state(self, conv_states: Any, layer_idx: int, state_idx: int = 0, **_: Any) -> Any:
        state = self.get_conv_state(layer_idx, state_idx)
        window = torch.cat([state, conv_states], -1)
        state.copy_(window[..., -state.shape[-1] :])
        return window

    def get_recurrent_state(self, layer_idx: int, state_idx: int = 0) -> Any:
        return self._state(_name("recurrent", layer_idx, state_idx))

    def update_recurrent_state(
        self, recurrent_states: Any, layer_idx: int, state_idx: int = 0, **_: Any
    ) -> Any:
        self._rows[_name("recurrent", layer_idx, state_idx)] = recurrent_states
        return recurrent_states

    def has_previous_state(self, *_: Any, **__: Any) -> bool:
        return True

    def increase_count(self, *_: Any, **__: Any) -> None:
        pass
