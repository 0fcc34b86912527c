"""Runs clang-tidy on each file of a build that has changed, headers included, since it last passed.

tidy.py BUILD [SOURCE ...] looks only at those of the sources that the build compiles.
"""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Earlier versions also search the standard headers, which takes four times as long.
TIDY = "clang-tidy-22"
# GCC 12's own stable_sort calls a deprecated function, and Clang cannot read GCC's precompiled header.
OPTIONS = ["--quiet", "--extra-arg=-Wno-deprecated-declarations", "--extra-arg=-Wno-ignored-gch"]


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
    for path in [ROOT / ".clang-tidy", *included[words[words.index("-o") + 1]]]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def passes(build: Path, entry: dict[str, str], included: dict[str, list[Path]]) -> bool:
    stamp = build / "tidy" / fingerprint(entry, included)
    if not stamp.exists():
        result = subprocess.run([TIDY, *OPTIONS, "-p", build, entry["file"]], capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, flush=True)
            return False
        stamp.parent.mkdir(exist_ok=True)
        stamp.touch()
    return True


def main() -> None:
    build = Path(sys.argv[1]).resolve()
    entries = {entry["file"]: entry for entry in json.loads((build / "compile_commands.json").read_text())}
    wanted = {Path(name).resolve() for name in sys.argv[2:]}
    ours = [
        entry
        for file, entry in entries.items()
        if not any(Path(file).is_relative_to(folder) for folder in (ROOT / ".venv", build))
        and (not wanted or Path(file) in wanted)
    ]
    included = dependencies(build)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda entry: passes(build, entry, included), ours))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
