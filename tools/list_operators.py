"""Prints docs/operators.md from the compiler's table."""

import textwrap

from rushlight import _native

INTRODUCTION = """\
# Operators

<!-- Written by `make operators` from the table in src/import/aten. -->

The compiler lowers these ATen operators itself, with their in-place (`add_`), `out=` and copying
(`view_copy`) forms. It also takes `cond`, `while_loop`, `scan`, `map`, autocast regions, `item` and
arithmetic on sizes.

For any other operator, `rushlight.compile` applies PyTorch's own decomposition when it is given a module or
an `ExportedProgram`. A `.pt2` file is compiled as it stands. What is left is refused at compile time:
[the guide](guide.md#what-is-refused) lists it.
"""


def document() -> str:
    sections = [
        f"\n## {family}\n\n{textwrap.fill(', '.join(f'`{name}`' for name in sorted(names)), 110)}\n"
        for family, names in _native.operator_families().items()
    ]
    return INTRODUCTION + "".join(sections)


if __name__ == "__main__":
    print(document(), end="")
