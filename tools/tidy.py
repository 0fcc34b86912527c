"""Runs clang-tidy on each file of a build that has changed, headers included, since it last passed."""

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
# GCC 12's own stable_sort calls a function that is deprecated.
OPTIONS = ["--quiet", "--extra-arg=-Wno-deprecated-declarations"]


def fingerprint(build: Path, entry: dict[str, str]) -> str:
    words = entry["command"].split()
    listing = subprocess.check_output(
        ["ninja", "-C", build, "-t", "deps", words[words.index("-o") + 1]], text=True
    )
    included = [build / line.strip() for line in listing.splitlines() if line.startswith(" ")]
    digest = hashlib.sha256(entry["command"].encode())
    for path in [ROOT / ".clang-tidy", *(path for path in included if path.is_relative_to(ROOT))]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def passes(build: Path, entry: dict[str, str]) -> bool:
    stamp = build / "tidy" / fingerprint(build, entry)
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
    ours = [entry for file, entry in entries.items() if not Path(file).is_relative_to(ROOT / ".venv")]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda entry: passes(build, entry), ours))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
