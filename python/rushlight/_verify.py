"""Checks a program against the modules that it came from, since torch.export records only one call."""

import contextlib
import copy
import itertools
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._sympy.value_ranges import ValueRanges

from rushlight import _caches, _counters, _judge, _probes, _replay
from rushlight._adjustments import adjusted
from rushlight._errors import Error, UnsupportedError
from rushlight._judge import Call, Difference, Noise, Results, Trial
from rushlight._model import load
from rushlight._probes import Probes, Sizes
from rushlight._program import Program
from rushlight._snapshot import Snapshot, storage_of
from rushlight._variables import variables_used_by

# Of the cost of compiling, for the calls that are not essential.
_SHARE = 0.15
_LOSSY_SHARE = 0.08
_MOST_ROUNDS = 6
# For a module that changes with every call in ways that export does not record.
_MOST_SUSPECT_ROUNDS = 150
_SUSPECT_BUDGET = 200_000_000
# At size 1 there are few values, so two branches may agree by chance.
_MOST_DRAWS = 8
_DRAWS_BUDGET = 10_000_000
# A running peak moves, and a clamp acts, only on inputs of another size than the example's.
_SCALES = (1, 1e4, 1e-4, 1)
_LAYOUT_GUARD = "strides as exported: "  # As in src/import/pt2/structure.h.


class Check:
    """Calls the modules when it is made, and leaves them as they were. `accepts` then repeats the calls."""

    def __init__(self, methods: Mapping[str, Any], exported: Mapping[str, Any], is_literal: bool) -> None:
        """`is_literal` says that the program will run on this CPU and is meant to equal the modules up to
        rounding. Otherwise the exported graphs stand in for it."""
        self._methods = {name: each for name, each in methods.items() if _has_data(each)}
        self._exported = {name: exported[name] for name in self._methods}
        self._is_literal = is_literal and not any(map(_is_quantized, self._exported.values()))
        self._probes = {
            name: Probes(each.module, each.args, each.kwargs, exported[name])
            for name, each in self._methods.items()
        }
        self._snapshot = self._take_snapshot()
        if any(map(_returns_vectors, self._exported.values())):
            self._snapshot.signs = torch.Generator().manual_seed(0)
        share = _SHARE if self._is_literal else _LOSSY_SHARE
        self._budget = share * sum(probes.compile_cost for probes in self._probes.values())
        self._has_state = self._draws = False
        self._unrecorded: list[str] = []
        self._lowest: dict[str, dict[Any, int]] = {name: {} for name in methods}
        self._fixed_layouts: dict[str, list[int]] = {name: [] for name in methods}
        self._refusals: list[Error] = []
        self._trials: list[Trial] = []
        with _quietly():
            self._try_rounds()
            for name in self._methods:
                self._try_small_sizes(name)
            for name in self._methods:
                self._try_ends(name)
            self._try_strides()
            self._try_scales()

    def limited(self, name: str, program: Any) -> Any:
        """The exported program, made to take only the sizes and strides with which it is right."""
        if name not in self._methods:
            return program
        program = copy.copy(program)
        lowest = {str(symbol): low for symbol, low in self._lowest[name].items()}
        program._range_constraints = {
            size: ValueRanges(lowest[str(size)], bounds.upper) if str(size) in lowest else bounds
            for size, bounds in program.range_constraints.items()
        }
        inputs = [each.arg for each in program.graph_signature.input_specs if each.kind.name == "USER_INPUT"]
        layouts = [_LAYOUT_GUARD + inputs[place].name for place in self._fixed_layouts[name]]
        program._guards_code = [*program._guards_code, *layouts]
        return program

    def accepts(self, program: Program) -> bool:
        """Raises if the program is wrong. False means that it must be compiled again, `limited` anew."""
        lowest = copy.deepcopy(self._lowest)
        with _quietly():
            is_comparable = self._is_literal and self._methods and not program._native.is_random
            model = load(program, torch.get_num_threads()) if is_comparable else None
            for trial in self._trials:
                refusal = self._fault(trial, None if model is None else self._run_program(model, trial))
                if refusal and not self._rule_out(trial[0].method, trial[0].sizes):
                    raise refusal
        if self._refusals:
            raise self._refusals[0]
        self._trials = []
        return self._lowest == lowest

    # What to try.

    def _try_rounds(self) -> None:
        for varies in (True, False):
            trial: Trial = []
            self._trials.append(trial)
            try:
                with self._snapshot.undone():
                    self._go_rounds(trial, varies)
                return
            except _Spoiled:
                if len(trial) >= 3 * len(self._methods):
                    return

    def _go_rounds(self, trial: Trial, varies: bool) -> None:
        """Calls every method in turn: once, again where that is cheap or they have state, and so on."""
        methods = {name: probes for name, probes in self._probes.items() if probes.example_cost < math.inf}
        cost = 2 * sum(probes.example_cost for probes in methods.values())

        def go_round(is_example: Callable[[Probes], bool] = lambda _: False) -> bool:
            self._budget -= cost
            count = len(trial)
            for name, probes in methods.items():
                as_given = is_example(probes) or not varies
                leaves = probes.example if as_given else probes.varied(bool(self._unrecorded))
                values = "the example inputs" if as_given else "inputs like the example's"
                turn = f"in call {len(trial) + 1}, " if trial else ""
                if call := self._call(name, leaves, f"{turn}on {values}"):
                    trial.append(call)
                elif not self._snapshot.is_untouched():
                    raise _Spoiled
            return len(trial) > count

        worked = go_round(lambda probes: probes.shows_enough)
        self._has_state, self._draws = not self._snapshot.is_untouched(), self._snapshot.has_drawn()
        self._unrecorded = [change.name for change in self._snapshot.changes()] if self._has_state else []
        before = self._take_snapshot() if self._unrecorded else None
        has_repeats = any(_probes.has_repeats(probes.example) for probes in self._probes.values())
        if self._has_state or has_repeats or not worked or cost <= self._budget:
            go_round(lambda probes: not probes.shows_enough and before is None)
        rounds = min(_MOST_ROUNDS, int(self._budget / 4 / max(cost, 1)))
        if before and (changes := before.changes()):
            self._unrecorded = [change.name for change in changes]
            _counters.run_ahead(changes, go_round)
            rounds = min(_MOST_SUSPECT_ROUNDS, int(max(self._budget, _SUSPECT_BUDGET) / cost))
        if before and not all(probes.shows_enough for probes in self._probes.values()):
            go_round(lambda _: True)
        for _ in range(rounds):
            go_round()

    def _try_small_sizes(self, name: str) -> None:
        """Export takes every size for at least 2 without saying so, and may have fixed a branch by that."""
        ranges, lowest = self._probes[name].ranges, self._lowest[name]
        # The second is what Dim.AUTO gives, and only says that the size is not special.
        small = [each for each, at in ranges.items() if at.low <= 1 or (at.low, at.high) == (2, None)]
        lowest |= {symbol: min(ranges[symbol].low, 1) for symbol in small}
        # Sizes that are equal in the example, such as those of ids and their mask, may have to stay so.
        equals = [
            tuple(each for each in small if ranges[each].example == ranges[one].example) for one in small
        ]
        essential = [*((symbol,) for symbol in small), *equals, tuple(small)]
        tried, proven = set[tuple[Any, ...]]([()]), set[Any]()
        for group in [*essential, *itertools.combinations(small, 2)]:
            sizes = {symbol: 1 for symbol in group if lowest[symbol] <= 1}
            if tuple(sizes) in tried or not self._pay(name, sizes, 3, group in essential):
                continue
            tried.add(tuple(sizes))
            trial, refusal = self._try_export(name, sizes)
            if trial:
                proven.update(sizes)
                self._trials += [trial] if self._is_literal else []
            elif refusal and not self._rule_out(name, sizes):
                self._refusals.append(refusal)
        fits_memory = self._probes[name].example_cost < math.inf
        for symbol in small:
            if ranges[symbol].low == 2 and symbol not in proven:
                lowest[symbol] = 2
            elif lowest[symbol] == 0 and fits_memory and self._try_export(name, {symbol: 0})[1]:
                lowest[symbol] = 1

    def _rule_out(self, name: str, sizes: Sizes) -> bool:
        """Makes the program refuse calls at these sizes of 1, unless the user asked for them. A range from 0
        is what one gets by saying nothing."""
        unasked = [each for each in sizes if sizes[each] == 1 and self._probes[name].ranges[each].low != 1]
        if unasked and all(self._lowest[name][each] <= 1 for each in unasked):
            self._lowest[name][unasked[-1]] = 2
        return bool(unasked)

    def _try_export(self, name: str, sizes: Sizes) -> tuple[Trial, Error | None]:
        """The calls if the exported graph gets them right, or else what is wrong, if that can be told."""
        advice = (
            "export fixed a branch on that size. "
            "Raise its Dim's min, and give such sizes a Method of their own"
        )
        trial = self._calls_at(name, sizes)
        results = self._run_graph(trial)
        if (refusal := self._export_fault(trial, results, advice)) or len(results) < len(trial):
            return [], refusal
        probes = self._probes[name]
        if not trial or 0 in sizes.values():
            return trial, None
        draws = min(_MOST_DRAWS, _DRAWS_BUDGET / 2 / probes.cost(sizes))
        for draw in range(int(draws) if probes.shows_enough else math.ceil(draws)):
            scale = _SCALES[draw % len(_SCALES)]
            other = self._calls_at(name, sizes, freely=True, scale=scale)
            # Of two ways to one result, one may overflow sooner.
            if scale != 1 and not all(_probes.is_tame(x) for call in other for x in call.wanted):
                continue
            if refusal := self._export_fault(other, self._run_graph(other), advice):
                return [], refusal
        return trial, None

    def _try_ends(self, name: str) -> None:
        for symbol, at in self._probes[name].ranges.items():
            for end in (at.low, at.high):
                if end is not None and end > 1 and end != at.example and self._pay(name, {symbol: end}, 2):
                    self._trials.append(self._calls_at(name, {symbol: end}))

    def _try_strides(self) -> None:
        """Export does not record a call of `contiguous` that had nothing to do, nor of `is_contiguous`."""
        # PyTorch fills a tensor with random numbers in the order of its memory.
        if self._draws:
            return
        # These calls found the state as it was at export.
        for call in self._trials[-1][: 1 if self._has_state else len(self._methods)]:
            leaves = [_probes.restrided(x) for x in call.leaves]
            places = [place for place, x in enumerate(leaves) if x is not call.leaves[place]]
            if not places or _probes.has_repeats(call.leaves) or not self._pay(call.method, {}, 1):
                continue
            with self._snapshot.undone():
                other = self._call(call.method, leaves, "")
            if other and _judge.beyond_rounding([call], [other.wanted], self._run_module, True):
                self._fixed_layouts[call.method] = places

    def _try_scales(self) -> None:
        """Only against the exported graph, since such inputs are no fair test of our kernels' rounding."""
        cost = 2 * len(_SCALES) * sum(probes.example_cost for probes in self._probes.values())
        if cost > max(self._budget, _SUSPECT_BUDGET if self._unrecorded else _DRAWS_BUDGET):
            return
        # It takes more samples of a larger box, without limit.
        if any(
            "roi_align" in str(node.target) for each in self._exported.values() for node in each.graph.nodes
        ):
            return
        occasion = "once inputs have been far larger or smaller than the example's"
        with self._snapshot.undone():
            calls = (
                self._call(name, probes.varied(scale=scale), occasion)
                for scale, (name, probes) in itertools.product(_SCALES, self._probes.items())
            )
            trial = [call for call in itertools.takewhile(bool, calls) if call]
            self._unrecorded = self._unrecorded or [change.name for change in self._snapshot.changes()]
        if refusal := self._export_fault(trial, self._run_graph(trial)):
            self._refusals.append(refusal)

    def _pay(self, name: str, sizes: Sizes, runs: int, is_essential: bool = False) -> bool:
        cost = runs * self._probes[name].cost(sizes)
        if cost <= self._budget or (is_essential and cost < math.inf):
            self._budget = max(self._budget - cost, 0)
            return True
        return False

    def _calls_at(self, name: str, sizes: Sizes, freely: bool = False, scale: float = 1) -> Trial:
        """Empty if the module or the guards reject these sizes."""
        probes = self._probes[name]
        occasion = "where " + " and ".join(f"{probes.ranges[each].name} is {sizes[each]}" for each in sizes)
        # State that is still as it started can make two branches agree.
        warm_ups = [[probes.varied()], []] if self._has_state else [[]]
        clearings = [False, True] if max(sizes.values()) == 1 else [False]
        for clears_indices, before in itertools.product(clearings, warm_ups):
            leaves = probes.resized(probes.varied(freely, scale), sizes, clears_indices)
            if not probes.meets_guards(leaves):
                break
            with self._snapshot.undone():
                calls = (self._call(name, each, occasion, sizes) for each in [*before, leaves])
                trial = [call for call in itertools.takewhile(bool, calls) if call]
                if len(trial) <= len(before):
                    continue
                # The branches may differ only in the state that they leave.
                if not self._snapshot.is_untouched() and (
                    last := self._call(name, probes.varied(), occasion, sizes)
                ):
                    trial.append(last)
            return trial
        return []

    # The three ways to run.

    def _call(
        self,
        name: str,
        leaves: list[Any],
        occasion: str,
        sizes: Sizes | None = None,
        noise: Noise | None = None,
    ) -> Call | None:
        """None if the module rejects the inputs, or has fake tensors from an export."""
        given = _probes.copied(leaves)
        args, kwargs = self._probes[name].arguments(given)
        try:
            with self._snapshot.watching(noise):
                result = self._methods[name].module(*args, **kwargs)
        except Exception:
            return None
        if _caches.has_fakes(result):
            return None
        return Call(name, leaves, _replay.kept([*pytree.tree_leaves(result), *given]), occasion, sizes or {})

    def _run_module(self, trial: Trial, noise: Noise | None) -> Results:
        with self._snapshot.undone():
            calls = (self._call(each.method, each.leaves, "", None, noise) for each in trial)
            return [call.wanted for call in itertools.takewhile(bool, calls) if call]

    def _run_graph(self, trial: Trial, noise: Noise | None = None) -> Results:
        """Up to the first call that fails, which the program refuses too."""
        results: Results = []
        with self._snapshot.undone(), contextlib.suppress(Exception):
            for call in trial:
                given = _probes.copied(
                    [noise(x) for x in call.leaves] if noise and noise.is_strong else call.leaves
                )
                with self._snapshot.watching(noise):
                    outputs = _replay.run(self._exported[call.method], given)
                results.append(outputs + _replay.kept(given))
        return results

    def _run_program(self, model: Any, trial: Trial) -> Results | None:
        """None if it refuses a call, which is no wrong result."""
        model.reset()
        results: Results = []
        for call in trial:
            given, signature = _probes.copied(call.leaves), self._exported[call.method].graph_signature
            inputs = [spec.arg for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
            ports = [
                (arg.name, x if torch.is_tensor(x) else np.asarray(x))
                for arg, x in zip(inputs, given, strict=True)
                if not _is_fixed(arg)
            ]
            try:
                made = iter(model.method(call.method)._run(ports, prefers_torch=True))
            except Error:
                return None
            outputs = [spec.arg for spec in signature.output_specs]
            fixed = _replay.kept(getattr(arg, "value", None) for arg in outputs)
            leaves = [x if _is_fixed(arg) else next(made) for arg, x in zip(outputs, fixed, strict=True)]
            results.append(leaves + _replay.kept(given))
        return results

    # Judging.

    def _fault(self, trial: Trial, ours: Results | None) -> Error | None:
        results = self._run_graph(trial) if ours is None else ours
        if not _judge.first_difference(trial, results, is_strict=bool(self._unrecorded)):
            return None
        exported = results if ours is None else self._run_graph(trial)
        if (refusal := self._export_fault(trial, exported)) or ours is None:
            return refusal
        found = _judge.beyond_rounding(trial, ours, self._run_graph, has_own_kernels=True)
        advice = "torch.export's graph is right, so please report this"
        if any(_decomposes(node) for each in self._exported.values() for node in each.graph.nodes):
            advice = (
                "it may depend on the signs of eigenvectors or singular vectors, which PyTorch leaves open. "
                "Fix them in the model, such as by making each vector's largest element positive"
            )
        return _refusal(found, advice) if found else None

    def _export_fault(self, trial: Trial, exported: Results, advice: str = "") -> Error | None:
        # Rounding is to blame only if it can move both sides so far.
        found = _judge.beyond_rounding(trial, exported, self._run_graph, has_own_kernels=False)
        found = found or _judge.beyond_rounding(trial, exported, self._run_module, has_own_kernels=False)
        if names := ", ".join(re.sub(r"\._(buffers|parameters)", "", each) for each in self._unrecorded[:3]):
            cause = (
                f"a call changes {names}, which export does not record. "
                "Keep state in a registered buffer, and assign to that or write to it in place"
            )
        else:
            cause = (
                "it does something that export does not record, such as keeping state outside its buffers, "
                "or taking another path while it is exported"
            )
        return _refusal(found, advice or cause) if found else None

    def _take_snapshot(self) -> Snapshot:
        modules = {type(each.module).__name__: each.module for each in self._methods.values()}
        others = [(each.module, self._exported[name].constants) for name, each in self._methods.items()]
        variables = variables_used_by(each.module for each in self._methods.values())
        return Snapshot(modules | {"methods": tuple(others)}, variables)


class _Spoiled(Exception):
    """A call failed, and may have left the module's state halfway."""


def _refusal(found: Difference, advice: str) -> Error:
    subject = f"method '{found.call.method}'" if found.call.method else "the program"
    return UnsupportedError(
        f"{subject} differs from its module {found.call.occasion}: {found.text}; {advice}. "
        "verify=False skips this check"
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Eager PyTorch as export sees it. Its fast path for transformers would give zeros at padded positions,
    `torch.cond` would be compiled, and what we adjust would round in other places."""
    has_fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"), warnings.catch_warnings(), adjusted():
            warnings.simplefilter("ignore")
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(has_fast_path)


def _decomposes(node: Any) -> bool:
    return str(node.target) in ("aten.svd.default", "aten.linalg_svd.default", "aten.linalg_eigh.default")


def _returns_vectors(exported: Any) -> bool:
    """As they come from a decomposition, so that either sign is right."""
    return any(
        node.target is operator.getitem
        and _decomposes(source := node.args[0])
        and node.args[1] != (0 if "eigh" in str(source.target) else 1)
        for node in exported.graph.output_node().all_input_nodes
    )


def _is_fixed(argument: Any) -> bool:
    return isinstance(argument, torch.export.graph_signature.ConstantArgument)


def _has_data(method: Any) -> bool:
    """Fake, meta and sparse tensors are for the compiler to refuse."""
    inputs = [x for x in pytree.tree_leaves((method.args, dict(method.kwargs or {}))) if torch.is_tensor(x)]
    return all(storage_of(x) and x.is_cpu for x in inputs)


def _is_quantized(exported: Any) -> bool:
    """Integer kernels round in other places than PyTorch's simulation of them does."""
    graphs = [each.graph for each in exported.graph_module.modules() if hasattr(each, "graph")]
    return any(
        "quant" in str(node.target) for graph in graphs for node in graph.nodes if node.op == "call_function"
    ) or any(hasattr(tensor, "__tensor_flatten__") for tensor in exported.state_dict.values())
