"""Prints the public names: PYTHONPATH=tests python -m compatibility.names > tests/compatibility/names.txt"""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import rushlight

ROOT = Path(__file__).parents[2]
INTERNAL = ("contents", "experimental")


def parameters_of(name, function):
    """A line for each, with its position if it can be given by one."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f" at {place}"
        is_optional = each.default is not each.empty or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.name != "self" and not each.name.startswith("_"):
            yield f"{name}({each.name}{position}{', optional' if is_optional else ''})"
            if isinstance(each.default, int | float | str):
                yield f"{name}({each.name}={each.default!r})"


def python_names(name, thing):
    yield name
    if inspect.ismodule(thing):
        for member in set(thing.__all__) - {"experimental"}:
            yield from python_names(f"{name}.{member}", getattr(thing, member))
    elif inspect.isfunction(thing):
        yield from parameters_of(name, thing)
    elif inspect.isclass(thing) and thing.__module__.startswith("rushlight"):
        # Users make only the dataclasses.
        if dataclasses.is_dataclass(thing) and thing is not rushlight.Signature:
            yield from parameters_of(name, thing)
        ours = [each for each in thing.__mro__ if each.__module__.startswith("rushlight")]
        for member in {key for each in ours for key in [*vars(each), *vars(each).get("__annotations__", {})]}:
            if not member.startswith("_"):
                yield from python_names(f"{name}.{member}", inspect.getattr_static(thing, member, None))


def c_names():
    """Each declaration whole, since a field or a number that moves breaks built programs."""
    for header in sorted((ROOT / "include/rushlight").glob("c*.h")):
        text = header.read_text()
        if 'extern "C" {' in text:
            text = re.sub(
                r'/\*.*?\*/|^#.*?$|extern "C" {|RUSHLIGHT_API', "", text, flags=re.DOTALL | re.MULTILINE
            )
            for declaration in re.findall(r"(?:[^;{}]|{[^}]*})+;", text):
                yield f"{header.name}: {' '.join(declaration.split())}"


def declared_in(node, scope):
    is_public = node.get("tagUsed") != "class"
    for each in node.get("inner", []):
        is_public = each["access"] == "public" if each["kind"] == "AccessSpecDecl" else is_public
        name = each.get("name", "")
        is_named = (
            name
            and not each.get("isImplicit")
            and each["kind"] not in ("TemplateTypeParmDecl", "ParmVarDecl")
        )
        if not (is_public and is_named) or name in INTERNAL:
            continue
        if each["kind"] == "NamespaceDecl" or each.get("completeDefinition") or each["kind"] == "EnumDecl":
            yield from declared_in(each, f"{scope}::{name}")
        elif each["kind"] != "CXXRecordDecl":
            yield f"{scope}::{name}"


def cpp_names():
    """As Clang reads them."""
    headers = [each for each in (ROOT / "include/rushlight").glob("*.h") if each.stem != "experimental"]
    line = ["clang++", "-std=c++20", "-fsyntax-only", f"-I{ROOT}/include", "-xc++", "-"]
    line += ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=rushlight"]
    trees = subprocess.check_output(
        line, input="".join(f'#include "{each}"\n' for each in headers), text=True
    )
    for tree in json.loads("[" + trees.replace("\n}\n{", "\n},{") + "]"):
        if tree["kind"] == "NamespaceDecl":
            yield from declared_in(tree, "c++ rushlight")


def java_names():
    jar = ROOT / "build/develop/bindings/jvm/rushlight.jar"
    classes = [
        name.removesuffix(".class") for name in zipfile.ZipFile(jar).namelist() if name.endswith(".class")
    ]
    listing = subprocess.check_output(["javap", "-public", "-cp", jar, *classes], text=True)
    for name, members in re.findall(
        r"^public \w+ class (\S+).*?{$(.*?)^}", listing, re.DOTALL | re.MULTILINE
    ):
        yield from (f"{name}: {member.strip()}" for member in members.strip().splitlines())


def javascript_names():
    """Each line of a declaration, under that declaration's name."""
    text = re.sub(r"/\*.*?\*/", "", (ROOT / "bindings/js/index.d.ts").read_text(), flags=re.DOTALL)
    for name, rest in re.findall(r"^export \w+ (\w+)(.*?)(?=^export|\Z)", text, re.DOTALL | re.MULTILINE):
        yield from (f"js {name}: {line.strip()}" for line in rest.splitlines() if line.strip(" {}="))


def command_names():
    def help_of(*words):
        return subprocess.check_output(["rushlight", *words, "--help"], text=True).partition("Examples:")[0]

    for command in ["", *re.findall(r"^  (\w+) ", help_of().partition("Subcommands:")[2], re.MULTILINE)]:
        for flags in re.findall(r"^ {2,4}(-[-\w,]+)", help_of(*command.split()), re.MULTILINE):
            yield from (" ".join(["rushlight", *command.split(), flag]) for flag in flags.split(","))
    usage = subprocess.check_output([sys.executable, "-m", "rushlight.llm", "--help"], text=True)
    for flag in re.findall(r"(?:^  |, )(--?[-\w]+)", usage, re.MULTILINE):
        yield f"python -m rushlight.llm {flag}"


def public_names():
    settings = re.findall(r'^    {"(\w+)",', (ROOT / "src/text/settings.cpp").read_text(), re.MULTILINE)
    return sorted(
        {
            *python_names("rushlight", rushlight),
            *(f"sampling({each}, optional)" for each in settings),
            *c_names(),
            *cpp_names(),
            *java_names(),
            *javascript_names(),
            *command_names(),
        }
    )


if __name__ == "__main__":
    print("\n".join(public_names()))
