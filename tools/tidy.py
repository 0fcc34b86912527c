"""Runs clang-tidy on each file of a build that has changed, headers included, since it last passed.

Each must also compile without the precompiled header.
Given sources, or a commit, it looks only at those, or at what has changed since.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.check import CXX_SUFFIXES, changed_files, files_to_tidy

ROOT = Path(__file__).resolve().parents[1]
# Earlier versions also search the standard headers, which takes four times as long.
TIDY = "clang-tidy-22"
CLANG = "clang++-22"
# GCC 12's own stable_sort calls a deprecated function.
FLAGS = ["-Wno-deprecated-declarations", "-Wno-ignored-gch", "-Wno-pragma-system-header-outside-header"]


def dependencies(build: Path) -> dict[str, list[Path]]:
    """For each object file, the files of this checkout that it was compiled from."""
    listing = subprocess.check_output(["cmake", "--build", build, "--", "-t", "deps"], text=True)
    found = {}
    for paragraph in listing.split("\n\n"):
        heading, *names = paragraph.split("\n    ")
        ours = [name for name in names if name.startswith(f"{ROOT}/") or not name.startswith("/")]
        found[heading.partition(": #deps")[0]] = [build / name for name in ours]
    return found


def fingerprint(entry: dict[str, str], included: dict[str, list[Path]]) -> str:
    words = entry["command"].split()
    digest = hashlib.sha256(entry["command"].encode())
    shared = [name for name in included if name.endswith(".gch") and name[:-4] in entry["command"]]
    outputs = [words[words.index("-o") + 1], *shared]
    for path in [ROOT / ".clang-tidy", *(path for output in outputs for path in included[output])]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def words_for_clang(entry: dict[str, str]) -> list[str]:
    """Zig and Emscripten add the target and its headers themselves, and tell which when they are verbose."""
    compiler, *words = shlex.split(entry["command"])
    if not re.search(r"/(zig|emscripten)/", compiler):
        return [*words, *FLAGS]
    language = "-xc" if entry["file"].endswith(".c") else "-xc++"
    told = subprocess.run([compiler, "-E", "-v", language, os.devnull], capture_output=True, text=True).stderr
    own = [word for word in words if re.match(r"-[DIm]|-std|-pthread|-f.*exceptions", word)]
    folders = [words[at + 1] for at, word in enumerate(words) if word == "-isystem"]
    folders += re.findall(r"^ (\S+)$", told.partition("<...> search starts")[2], re.MULTILINE)
    return [
        "--target=" + re.findall(r"-triple (\S+)", told)[0],
        *(f"-D{macro}" for macro in re.findall(r" -D (\S+)", told)),
        *(f"-isystem{folder}" for folder in folders),
        *own,
    ]


def precompile(entry: dict[str, str]) -> None:
    """Clang cannot read GCC's precompiled header, and prefers one of its own beside that."""
    words = [re.sub(r"\.gch$", ".pch", word) for word in words_for_clang(entry)]
    Path(entry["directory"], words[words.index("-o") + 1]).unlink(missing_ok=True)
    subprocess.run([CLANG, *words, "-fpch-instantiate-templates"], cwd=entry["directory"], check=True)


def without_precompiled_header(entry: dict[str, str]) -> list[str]:
    """Users' builds have none, and it hides a missing include."""
    line = re.sub(r" -Winvalid-pch| -include \S+cmake_pch\S+| -o \S+", "", entry["command"])
    return [*shlex.split(line), "-fsyntax-only"]


def passes(build: Path, entry: dict[str, str], included: dict[str, list[Path]]) -> bool:
    stamp = build / "tidy" / fingerprint(entry, included)
    if not stamp.exists():
        words = [word for word in words_for_clang(entry) if word != entry["file"]]
        lines = [[TIDY, "--quiet", entry["file"], "--", *words]]
        lines += [without_precompiled_header(entry)] if " -Winvalid-pch -include " in entry["command"] else []
        for line in lines:
            result = subprocess.run(line, capture_output=True, text=True)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
                return False
        stamp.parent.mkdir(exist_ok=True)
        stamp.touch()
    return True


def sources_since(commit: str) -> list[str] | None:
    """None stands for all: the checks have changed, or a shallow clone lacks the commit."""
    try:
        changed = changed_files(commit)
    except subprocess.CalledProcessError:
        return None
    cxx = [name for name in changed if name.endswith(CXX_SUFFIXES) and (ROOT / name).exists()]
    return None if ".clang-tidy" in changed else files_to_tidy(cxx)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.tidy", description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("sources", nargs="*")
    parser.add_argument("--since", metavar="COMMIT")
    options = parser.parse_args()
    build = options.build.resolve()
    sources = sources_since(options.since) if options.since else options.sources or None
    entries = {entry["file"]: entry for entry in json.loads((build / "compile_commands.json").read_text())}
    wanted = {Path(name).resolve() for name in sources or []}
    ours = [
        entry
        for file, entry in entries.items()
        if not any(Path(file).is_relative_to(folder) for folder in (ROOT / ".venv", build))
        and (sources is None or Path(file) in wanted)
    ]
    included = dependencies(build)
    for entry in entries.values():
        if ".gch " in entry["command"]:
            precompile(entry)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda entry: passes(build, entry, included), ours))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
