"""Emulators give no timings, so the AArch64 kernels are judged by their assembly."""

import functools
import re
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
COMPILERS = {
    "gcc": ["aarch64-linux-gnu-g++", "-fno-schedule-insns"],
    "clang": ["clang++", "--target=aarch64-linux-gnu"],
}
ISAS = {"neon": "armv8-a", "dotprod": "armv8.2-a+dotprod+fp16", "i8mm": "armv8.2-a+dotprod+fp16+i8mm+bf16"}
IN_ORDER = ("cortex-a53", "cortex-a55")
JUMP = re.compile(r"(b|b\.?(?!ic|it|if|sl|fi)\w\w|[ct]bn?z)\s")
MULTIPLY = re.compile(r"(fmla|fmls|s?u?s?dot|(u?s|bf)mmla|smull2?|addp|sadalp)\s")


@functools.cache
def functions(compiler, isa):
    flags = ["-std=c++20", "-O3", "-ffp-contract=off", f"-march={ISAS[isa]}"]
    flags += [f"-I{HERE.parents[1] / folder}" for folder in ("src", "include")]
    source = ['-DRUSHLIGHT_SIMD_HEADER="kernels/simd/neon.h"', HERE / "inner_loops.cpp"]
    text = subprocess.check_output([*COMPILERS[compiler], *flags, *source, "-S", "-o", "-"], text=True)
    text = subprocess.check_output(["c++filt"], input=re.sub(r"\s*//.*|(?m:^#.*\n)", "", text), text=True)
    text = re.sub(r"rushlight::kernels::|\(anonymous namespace\)::", "", text)
    bodies = re.findall(r"^([^\s.].*):\n((?:[\s.].*\n|\n)+)", text, re.MULTILINE)
    return {name: [line.strip() for line in body.splitlines() if line.strip()] for name, body in bodies}


def successors(lines):
    labels = {line[:-1]: number for number, line in enumerate(lines) if line.endswith(":")}
    for number, line in enumerate(lines):
        target = [labels[line.split()[-1]]] if JUMP.match(line) and line.split()[-1] in labels else []
        goes_on = not re.match(r"(b|br|ret)(\s|$)", line) and number + 1 < len(lines)
        yield target + [number + 1] * goes_on


def hottest_loop(lines):
    """Of the loops with no jump inside, the one that multiplies most."""
    loops = [lines[to[0] : end + 1] for end, to in enumerate(successors(lines)) if to and to[0] < end]
    straight = [loop for loop in loops if not any(map(JUMP.match, loop[:-1]))]
    loop = max(straight, key=lambda loop: sum(map(bool, map(MULTIPLY.match, loop))))
    return [line for line in loop if not line.startswith(".") or line.endswith(":")]


def all_loops(lines):
    """The instructions that can lead back to themselves."""
    after = list(successors(lines))

    def recurs(start):
        seen, waiting = set(), list(after[start])
        while waiting and start not in seen:
            if (number := waiting.pop()) not in seen:
                seen.add(number)
                waiting += after[number]
        return start in seen

    return [line for number, line in enumerate(lines) if recurs(number)]


def loops_of(compiler, isa, name, find=hottest_loop):
    bodies = functions(compiler, isa).items()
    found = [find(lines) for each, lines in bodies if re.match(rf"(void )?{name}\W", each)]
    assert found
    assert all(any(map(MULTIPLY.match, loop)) for loop in found)
    return found


def spills(loops, kind="ld|st"):
    """With an index register, x29 is no frame pointer, but one more register that Clang has taken."""
    on_stack = rf"({kind})\w+\s+[qd]\d+.*\[(sp|x29(?!, x))"
    return [line for loop in loops for line in loop if re.match(on_stack, line)]


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("isa", "name"),
    [
        *((isa, name) for isa in ISAS for name in ("gemm_tile", "integer_gemm", "multiply_point")),
        ("dotprod", "half_tile"),
        ("i8mm", "matrix_tile"),
        ("i8mm", "MatrixTiles::multiply_half"),
        ("i8mm", "pair_matrix_tile"),
    ],
)
def test_products_spill_nothing(compiler, isa, name):
    assert not spills(loops_of(compiler, isa, name))


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize("isa", ISAS)
def test_depthwise_spills_nothing(compiler, isa):
    assert not spills(loops_of(compiler, isa, r"roll<\w+, 3", all_loops))
    # The 25 weights and the sums are more than the registers, so a few constants are loaded each time.
    assert not spills(loops_of(compiler, isa, r"roll<FloatPixels, 5", all_loops), "st")


def cycles(lines, core):
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={core}", "-iterations=200"]
    report = subprocess.check_output(command, input="\n".join(lines), text=True)
    return int(re.search(r"Total Cycles: +(\d+)", report)[1])


@pytest.mark.parametrize("compiler", COMPILERS)
@pytest.mark.parametrize(
    ("core", "isa", "name"),
    [
        ("cortex-a53", "neon", "gemm_tile"),
        ("cortex-a53", "neon", "integer_gemm"),
        ("cortex-a55", "dotprod", "gemm_tile"),
        ("cortex-a55", "dotprod", "half_tile"),
        ("cortex-a55", "dotprod", "integer_gemm"),
        ("neoverse-n1", "dotprod", "gemm_tile"),
        ("neoverse-n1", "dotprod", "half_tile"),
        ("neoverse-n1", "dotprod", "integer_gemm"),
        ("cortex-a710", "i8mm", "gemm_tile"),
        ("cortex-a710", "i8mm", "integer_gemm<SafeQuads, 4"),
        ("cortex-a710", "i8mm", "matrix_tile"),
    ],
)
def test_matmul_is_near_the_peak(compiler, core, isa, name):
    """The peak is that of the loop's multiplications alone, each into a register of its own."""
    (loop,) = loops_of(compiler, isa, name)
    products = [line for line in loop if MULTIPLY.match(line)]
    alone = [
        re.sub(r"v\d+", "v0", line).replace("v0", f"v{8 + i % 24}", 1) for i, line in enumerate(products)
    ]
    share = cycles(alone, core) / cycles(loop, core)
    print(f"{compiler} {core} {name}: {share:.0%}")
    assert share >= (0.7 if core in IN_ORDER else 0.85)
