"""Annotates PyTorch's graph for torchao. What to quantize, and what shares a scale, is decided in C++."""

import inspect
import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torchao.quantization import pt2e
from torchao.quantization.pt2e import quantizer as specs

from rushlight import _aliases, _native
from rushlight._errors import UnsupportedError
from rushlight._quantization import Quantization

_OBSERVERS = {
    "histogram": pt2e.HistogramObserver,
    "min_max": pt2e.MinMaxObserver,
    "moving_average": pt2e.MovingAverageMinMaxObserver,
}


@dataclass
class _Tensor:
    name: str
    shape: str
    is_constant: bool
    is_output: bool
    obstacle: str


@dataclass(frozen=True)
class _Weight:
    node: Any
    bias: Any
    output_axis: int
    input_axis: int


@dataclass
class _Call:
    node: Any
    name: str
    op: str
    argument_names: list[str]
    module_path: str
    module_types: list[str]
    clamps_from_zero: bool
    casts_to_integers: bool
    weight: _Weight | None
    layer: str
    has_batch_norm: bool
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)


class _Outline:
    """The calls of a graph, and the float tensors between them. A batch norm is part of its convolution."""

    def __init__(self, graph: Any) -> None:
        self.nodes: list[Any] = []
        self.tensors: list[_Tensor] = []
        self.calls: list[_Call] = []
        self._positions: dict[Any, int] = {}
        self._constants: set[Any] = set()
        self._written = {node for members in _aliases.shared_memories(graph) for node in members}
        joined: set[Any] = set()
        for node in graph.nodes:
            is_call = node.op == "call_function"
            is_fixed = node.op == "get_attr" or (is_call and self._constants.issuperset(node.all_input_nodes))
            if is_fixed and node not in self._written:
                self._constants.add(node)
            elif is_call and node not in joined and _results_of(node):
                joined |= self._add_call(node)

    def _add_call(self, node: Any) -> set[Any]:
        """Returns the nodes that the call stands for."""
        modules = list(node.meta.get("nn_module_stack", {}).values())
        schema = getattr(node.target, "_schema", None)
        names = [argument.name for argument in schema.arguments[: len(node.args)]] if schema else []
        weight = _weight_of(node, self._constants)
        layer = "" if weight is None else "linear" if weight.node.meta["val"].ndim == 2 else "convolution"
        norms = [user for user in node.users if "batch_norm" in str(user.target)]
        last = norms[0] if layer == "convolution" and len(norms) == len(node.users) == 1 else node
        call = _Call(
            node=node,
            name=node.name,
            op=str(node.target),
            argument_names=names + list(node.kwargs),
            module_path=modules[-1][0] if modules else "",
            module_types=[str(kind) for _, kind in modules],
            clamps_from_zero="relu" in str(node.target) or node.args[1:2] == (0,),
            casts_to_integers=_casts_to_integers(node),
            weight=weight,
            layer=layer,
            has_batch_norm=last is not node,
        )
        call.inputs = [self._position(each) for each in node.all_input_nodes if _is_float(each)]
        call.outputs = [self._position(each) for each in _results_of(last) if _is_float(each)]
        self.calls.append(call)
        return {last, *_results_of(last)}

    def _position(self, node: Any) -> int:
        if node not in self._positions:
            value = node.meta["val"]
            is_output = any(user.op == "output" for user in node.users)
            obstacle = "" if value.dtype == torch.float32 else "only float32 is quantized"
            if node in self._written:
                obstacle = "its memory is written to"
            self._positions[node] = len(self.nodes)
            self.nodes.append(node)
            self.tensors.append(
                _Tensor(node.name, str(value.shape), node in self._constants, is_output, obstacle)
            )
        return self._positions[node]


def _results_of(node: Any) -> list[Any]:
    if torch.is_tensor(node.meta.get("val")):
        return [node]
    return [user for user in node.users if user.target is operator.getitem]


def _is_float(node: Any) -> bool:
    return bool(torch.is_tensor(node.meta.get("val")) and node.meta["val"].is_floating_point())


def _casts_to_integers(node: Any) -> bool:
    is_cast = getattr(node.target, "_opname", "") in ("to", "_to_copy", "type_as")
    return (
        is_cast and _is_float(node.args[0]) and not _is_float(node) and node.meta["val"].dtype != torch.bool
    )


def _weight_of(node: Any, constants: set[Any]) -> _Weight | None:
    name = getattr(node.target, "_opname", "")
    args = (*node.args, *[None] * 7)
    if name in ("linear", "conv1d", "conv2d", "conv3d") or (name == "convolution" and not args[6]):
        weight = _Weight(args[1], args[2], 0, 1)
    elif name.startswith("conv_transpose") or name in ("convolution", "mm", "matmul"):
        weight = _Weight(args[1], args[2], 1, 0)
    elif name == "addmm":
        weight = _Weight(args[2], None, 1, 0)
    else:
        return None
    return (
        weight
        if weight.node in constants and (weight.node.meta["val"].ndim == 2) != ("conv" in name)
        else None
    )


def _widened_for_pairs(weight: Any, input_axis: int, factor: float) -> Any:
    """Replaces each weight by its pair's sum where that is larger, so that an observer leaves room for it."""
    rows = weight.movedim(input_axis, -1).clone()
    even, odd = rows[..., :-1:2], rows[..., 1::2]
    even.copy_(torch.maximum(even.abs(), (even + odd).abs() * factor))
    return rows.movedim(-1, input_axis)


class _WeightObserving:
    """Looks only at the latest weights, since training moves them."""

    def __init__(self, input_axis: int, pair_factor: float, **options: Any) -> None:
        super().__init__(**options)
        self.input_axis, self.pair_factor = input_axis, pair_factor

    def forward(self: Any, weight: Any) -> Any:
        self.reset_min_max_vals()
        super().forward(_widened_for_pairs(weight.detach(), self.input_axis, self.pair_factor))  # type: ignore[misc]
        return weight


class _PerTensorWeightObserver(_WeightObserving, pt2e.MinMaxObserver):  # type: ignore[misc]
    pass


class _PerChannelWeightObserver(_WeightObserving, pt2e.PerChannelMinMaxObserver):  # type: ignore[misc]
    pass


class _PeakObserver(pt2e.MovingAverageMinMaxObserver):  # type: ignore[misc]
    """Widens at once and narrows slowly. An average over tensors that share a scale would clip the widest."""

    def forward(self, x: Any) -> Any:
        super().forward(x)
        if x.numel() > 0:
            self.min_val.clamp_(max=x.detach().min())
            self.max_val.clamp_(min=x.detach().max())
        return x


class _CautiousHistogramObserver(pt2e.HistogramObserver):  # type: ignore[misc]
    """Trims the range only where that clips no peak, as `compile` does."""

    def _non_linear_param_search(self) -> Any:
        least, greatest = super()._non_linear_param_search()
        trimmed, whole = (
            high.clamp(min=0) - low.clamp(max=0)
            for low, high in [(least, greatest), (self.min_val, self.max_val)]
        )
        return (least, greatest) if trimmed >= 0.99 * whole else (self.min_val, self.max_val)


def _spec(levels: dict[str, Any], kind: Any, settings: dict[str, Any], training: bool, **options: Any) -> Any:
    # torchao drops `ch_axis` unless the name of the class that it makes says "PerChannel".
    settings = {**settings, "eps": levels["least_scale"]}
    if training:
        axis = {"ch_axis": options["ch_axis"]} if "ch_axis" in options else {}
        kind, settings = pt2e.FakeQuantize, {"observer": kind, **axis, **settings}
    return specs.QuantizationSpec(
        dtype=getattr(torch, levels["dtype"]),
        quant_min=levels["low"],
        quant_max=levels["high"],
        observer_or_fake_quant_ctr=kind.with_args(**settings),
        **options,
    )


def _activation_spec(encoding: dict[str, Any], training: bool) -> Any:
    kind = _OBSERVERS[encoding["observer"]]
    # The others never forget, and training moves the ranges.
    if training and (encoding["keeps_peaks"] or kind is pt2e.HistogramObserver):
        kind = _PeakObserver
    elif encoding["keeps_peaks"] and kind is pt2e.HistogramObserver:
        kind = _CautiousHistogramObserver
    scheme = torch.per_tensor_symmetric if encoding["symmetric"] else torch.per_tensor_affine
    return _spec(encoding, kind, {}, training, qscheme=scheme)


def _dynamic_spec(encoding: dict[str, Any], training: bool) -> Any:
    kind = pt2e.MovingAverageMinMaxObserver if training else pt2e.PlaceholderObserver
    settings = {"averaging_constant": 1} if training else {}
    return _spec(encoding, kind, settings, training, qscheme=torch.per_tensor_affine, is_dynamic=True)


def _weight_spec(encoding: dict[str, Any], weight: _Weight, training: bool) -> Any:
    if encoding["block_size"]:
        raise UnsupportedError(
            "rushlight.quantizer has no weights in blocks; give Quantization a block_size of 0"
        )
    factor = encoding["high"] / encoding["pair_limit"] if encoding["pair_limit"] else 0
    kind = _PerChannelWeightObserver if encoding["per_channel"] else _PerTensorWeightObserver
    settings = {"input_axis": weight.input_axis, "pair_factor": factor}
    if encoding["per_channel"]:
        return _spec(
            encoding,
            kind,
            settings,
            training,
            qscheme=torch.per_channel_symmetric,
            ch_axis=weight.output_axis,
        )
    return _spec(encoding, kind, settings, training, qscheme=torch.per_tensor_symmetric)


def _bias_spec(layer: Any, weight: _Weight, per_channel: bool) -> Any:
    def derive(observers: list[Any]) -> tuple[Any, Any]:
        image_scale, weight_scale = (each.calculate_qparams()[0] for each in observers)
        scale = (image_scale * weight_scale).repeat(
            len(weight.bias.meta["val"]) // len(weight_scale) if per_channel else 1
        )
        return scale, torch.zeros_like(scale, dtype=torch.int32)

    most = torch.iinfo(torch.int32).max
    return specs.DerivedQuantizationSpec(
        derived_from=[(layer.args[0], layer), (weight.node, layer)],
        derive_qparams_fn=derive,
        dtype=torch.int32,
        quant_min=-most,
        quant_max=most,
        qscheme=torch.per_channel_symmetric if per_channel else torch.per_tensor_symmetric,
        ch_axis=0 if per_channel else None,
    )


def _annotation_of(node: Any) -> Any:
    fresh = specs.QuantizationAnnotation(allow_implicit_sharing=False, _annotated=True)
    return node.meta.setdefault("quantization_annotation", fresh)


class Quantizer(specs.Quantizer):  # type: ignore[misc]
    def __init__(self, target: Any, quantization: Quantization, training: bool | None) -> None:
        super().__init__()
        self._target, self._quantization, self._training = target, quantization, training

    def transform_for_annotation(self, model: Any) -> Any:
        _aliases.set_apart(model.graph)
        model.recompile()
        return model

    def annotate(self, model: Any) -> Any:
        training = self._training
        if training is None:
            # torchao does not tell a quantizer what it is preparing for.
            training = any(frame.function == "prepare_qat_pt2e" for frame in inspect.stack(0))
        outline = _Outline(model.graph)
        groups, decisions, tensor_groups, takes_float_bias = _native.annotate(
            self._target, self._quantization, outline.tensors, outline.calls
        )
        first_places: dict[int, Any] = {}

        def spec_at(place: Any, group: int, *, comes_first: bool = True) -> Any:
            if group in first_places:
                return specs.SharedQuantizationSpec(first_places[group])
            if comes_first:
                first_places[group] = place
            return _activation_spec(groups[group], training)

        for call, decision in zip(outline.calls, decisions, strict=True):
            if decision is None:
                continue
            # For training, torchao moves a convolution that has a batch norm to just before its reader.
            is_moved = bool(training and call.has_batch_norm)
            inputs = _annotation_of(call.node).input_qspec_map
            for tensor, group in decision["input_groups"].items():
                source = outline.nodes[tensor]
                if decision["dynamic"]:
                    inputs[source] = _dynamic_spec(decision["dynamic"], training)
                elif group >= 0:
                    inputs[source] = spec_at((source, call.node), group, comes_first=not is_moved)
            if weight := call.weight:
                inputs[weight.node] = _weight_spec(decision["weights"], weight, training)
                if weight.bias is not None and not takes_float_bias and not call.has_batch_norm:
                    inputs[weight.bias] = _bias_spec(call.node, weight, decision["weights"]["per_channel"])
            for tensor in call.outputs:
                if tensor_groups[tensor] >= 0:
                    result = outline.nodes[tensor]
                    group = tensor_groups[tensor]
                    comes_first = not is_moved or tensor_groups.count(group) == 1
                    _annotation_of(result).output_qspec = spec_at(result, group, comes_first=comes_first)
        return model

    def validate(self, model: Any) -> None:
        pass
