"""Judges architectures, and fails if a verdict is not the one in verdicts.txt."""

import argparse
import sys
from collections import Counter
from fnmatch import fnmatchcase

from architectures.judge import LIBRARIES, all_names
from architectures.sweep import read_verdicts, sweep, write_verdicts

parser = argparse.ArgumentParser(prog="python -m architectures", description=__doc__)
parser.add_argument(
    "patterns", nargs="*", default=["*"], metavar="NAME", help="such as 'timm/*'; default: all"
)
parser.add_argument("--record", action="store_true", help="rewrite their verdicts")

if __name__ == "__main__":
    options, recorded, found = parser.parse_args(), read_verdicts(), {}
    names = [name for name in all_names() if any(fnmatchcase(name, each) for each in options.patterns)]
    for name, verdict, message in sweep(names):
        found[name] = verdict
        if verdict != recorded.get(name):
            print(f"{name} is {verdict}. {message}", flush=True)
    for library in LIBRARIES:
        print(library, dict(Counter(found[name] for name in found if name.startswith(library))))
    if options.record:
        write_verdicts(recorded | found)
    elif found.items() - recorded.items():
        sys.exit("If these changes are meant, --record keeps them.")
