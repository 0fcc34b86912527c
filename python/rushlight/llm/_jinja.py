"""Parses a chat template with the jinja2 library, into the tree that docs/format.md describes."""

import re
from typing import Any

import jinja2
from jinja2 import ext, nodes

from rushlight._errors import InputError, UnsupportedError

Tree = list[Any]

_LACKED_NAMES = {"caller", "cycler", "joiner", "kwargs", "lipsum", "self", "varargs"}
_LOOP = {"index", "index0", "revindex", "revindex0", "first", "last", "length", "previtem", "nextitem"}
# transformers' sandbox refuses these when they are reached.
_CHANGING = {
    "append",
    "clear",
    "extend",
    "insert",
    "pop",
    "popitem",
    "remove",
    "reverse",
    "setdefault",
    "sort",
    "update",
}
_LACKED_FIELDS = {"%": r"%[^sd%]", "format": r"\{(?!(\d|[A-Za-z_]\w*)?\})"}
_TESTS = {"gteq": "ge", "lteq": "le"}


class _Generation(ext.Extension):
    """transformers' tag for the text that a model is trained on. It changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def tree_of(source: str) -> Tree:
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, ext.loopcontrols]
    )
    try:
        return _Writer().block(environment.parse(source).body)
    except jinja2.TemplateSyntaxError as error:
        raise InputError(f"line {error.lineno} of the chat template is no Jinja: {error.message}") from None
    except RecursionError:
        raise UnsupportedError("the chat template nests too deeply") from None


class _Writer:
    """It has a method for each class of jinja2's nodes that the device can run."""

    def __init__(self) -> None:
        self._line = 1

    def block(self, body: list[Any], kind: str = "block") -> Tree:
        return self._make(kind, None, *map(self._write, body))

    def _make(self, kind: str, value: Any, *parts: Tree) -> Tree:
        return [kind, parts[0][1] if parts else self._line, value, *parts]

    def _lack(self, what: str) -> UnsupportedError:
        return UnsupportedError(f"line {self._line} of the chat template has {what}, which is not supported")

    def _write(self, node: Any) -> Tree:
        if node is None:
            return self._make("constant", None)
        self._line = node.lineno or self._line
        if isinstance(node, nodes.BinExpr):
            return self._chain(node)
        write = getattr(self, f"_of_{type(node).__name__.lower()}", None)
        if write is None:
            raise self._lack(f"Jinja's {type(node).__name__}")
        tree: Tree = write(node)
        return tree

    def _of(self, kind: str, value: Any, *parts: Any) -> Tree:
        return self._make(kind, value, *map(self._write, parts))

    def _chain(self, node: Any) -> Tree:
        """A long sum is one node, so that the tree stays shallow."""
        operator, operands = node.operator, []
        while getattr(node, "operator", None) == operator and isinstance(node, nodes.BinExpr):
            operands.append(node.right)
            node = node.left
        self._check_format(operator, node)
        kind, name = (operator, None) if operator in ("and", "or") else ("operator", operator)
        return self._of(kind, name, node, *reversed(operands))

    def _check_format(self, kind: str, node: Any) -> None:
        text, lacked = getattr(node, "value", None), _LACKED_FIELDS.get(kind)
        if lacked and isinstance(text, str) and re.search(lacked, re.sub(r"%%|\{\{", "", text)):
            raise self._lack(f"the format {text!r}")

    def _arguments(self, node: Any) -> list[Tree]:
        if node.dyn_args:
            raise self._lack("a call with *")
        return [
            *map(self._write, node.args),
            *(self._of("keyword", each.key, each.value) for each in node.kwargs),
            *([self._of("keyword", "**", node.dyn_kwargs)] if node.dyn_kwargs else []),
        ]

    def _of_output(self, node: Any) -> Tree:
        return self._make("block", None, *(self._of("print", None, each) for each in node.nodes))

    def _of_scope(self, node: Any) -> Tree:
        return self.block(node.body, "scope")

    def _of_with(self, node: Any) -> Tree:
        targets, values = (self._of("tuple", None, *each) for each in (node.targets, node.values))
        return self._make("scope", None, self._make("set", None, targets, values), self.block(node.body))

    def _of_if(self, node: Any) -> Tree:
        parts = [
            part for each in (node, *node.elif_) for part in (self._write(each.test), self.block(each.body))
        ]
        return self._make("if", None, *parts, self.block(node.else_))

    def _of_for(self, node: Any) -> Tree:
        if node.recursive:
            raise self._lack("a recursive loop")
        head = map(self._write, (node.target, node.iter, node.test or nodes.Const(True)))
        return self._make("for", None, *head, self.block(node.body), self.block(node.else_))

    def _of_break(self, _: Any) -> Tree:
        return self._make("break", None)

    def _of_continue(self, _: Any) -> Tree:
        return self._make("continue", None)

    def _of_assign(self, node: Any) -> Tree:
        return self._of("set", None, node.target, node.node)

    def _of_assignblock(self, node: Any) -> Tree:
        return self._make("set", None, self._write(node.target), self._filtered(node.filter, node.body))

    def _of_filterblock(self, node: Any) -> Tree:
        return self._make("print", None, self._filtered(node.filter, node.body))

    def _filtered(self, last: Any, body: list[Any]) -> Tree:
        if last is None:
            return self.block(body, "capture")
        return self._make("filter", last.name, self._filtered(last.node, body), *self._arguments(last))

    def _of_macro(self, node: Any) -> Tree:
        defaults: list[Any] = [[]] * (len(node.args) - len(node.defaults)) + [
            [each] for each in node.defaults
        ]
        parameters = [
            self._of("keyword", name.name, *given) for name, given in zip(node.args, defaults, strict=True)
        ]
        return self._make("macro", node.name, *parameters, self.block(node.body))

    def _of_const(self, node: Any) -> Tree:
        return self._make("constant", node.value)

    def _of_templatedata(self, node: Any) -> Tree:
        return self._make("constant", node.data)

    def _of_name(self, node: Any) -> Tree:
        if node.name in _LACKED_NAMES and node.ctx == "load":
            raise self._lack(f"Jinja's {node.name}")
        return self._make("name", node.name)

    def _of_nsref(self, node: Any) -> Tree:
        return self._make("attribute", node.attr, self._make("name", node.name))

    def _of_list(self, node: Any) -> Tree:
        return self._of("list", None, *node.items)

    def _of_tuple(self, node: Any) -> Tree:
        return self._of("tuple", None, *node.items)

    def _of_dict(self, node: Any) -> Tree:
        return self._of("dict", None, *(part for pair in node.items for part in (pair.key, pair.value)))

    def _check_loop(self, node: Any) -> None:
        if getattr(node.node, "name", None) == "loop" and node.attr not in _LOOP:
            raise self._lack(f"loop.{node.attr}")

    def _of_getattr(self, node: Any) -> Tree:
        self._check_loop(node)
        return self._of("attribute", node.attr, node.node)

    def _of_getitem(self, node: Any) -> Tree:
        if isinstance(node.arg, nodes.Slice):
            return self._of("slice", None, node.node, node.arg.start, node.arg.stop, node.arg.step)
        return self._of("item", None, node.node, node.arg)

    def _of_condexpr(self, node: Any) -> Tree:
        return self._of("choice", None, node.test, node.expr1, *([node.expr2] if node.expr2 else []))

    def _of_not(self, node: Any) -> Tree:
        return self._of("operator", "not", node.node)

    def _of_neg(self, node: Any) -> Tree:
        return self._of("operator", "-", node.node)

    def _of_pos(self, node: Any) -> Tree:
        return self._write(node.node)

    def _of_concat(self, node: Any) -> Tree:
        return self._of("operator", "~", *node.nodes)

    def _of_compare(self, node: Any) -> Tree:
        tests = []
        for left, right in zip([node, *node.ops], node.ops, strict=False):
            test = self._of("test", _TESTS.get(right.op, right.op.removeprefix("not")), left.expr, right.expr)
            tests.append(self._make("operator", "not", test) if right.op == "notin" else test)
        return tests[0] if len(tests) == 1 else self._make("and", None, *tests)

    def _of_filter(self, node: Any) -> Tree:
        if node.name == "format":
            self._check_format("%", node.node)
        return self._make("filter", node.name, self._write(node.node), *self._arguments(node))

    def _of_test(self, node: Any) -> Tree:
        return self._make("test", node.name, self._write(node.node), *self._arguments(node))

    def _of_call(self, node: Any) -> Tree:
        callee = node.node
        if isinstance(callee, nodes.Name):
            return self._make("call", self._of_name(callee)[2], *self._arguments(node))
        if not isinstance(callee, nodes.Getattr):
            raise self._lack("a call of something that has no name")
        self._check_loop(callee)
        self._check_format(callee.attr, callee.node)
        if callee.attr in _CHANGING or not any(
            hasattr(kind, callee.attr) for kind in (str, list, dict, float)
        ):
            # It fails in transformers too, but only if it is reached.
            return self._make("call", f".{callee.attr}")
        return self._make("method", callee.attr, self._write(callee.node), *self._arguments(node))
