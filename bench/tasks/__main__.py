"""Times transcription, translation and embedding beside their peers, with files in build/bench/tasks."""

import argparse
from collections.abc import Callable
from functools import partial

from bench.report import describe_machine
from bench.tasks import jobs
from bench.tasks.race import FOLDER, FORMATS, Race

JOBS: dict[str, Callable[[int, int], Race]] = {
    "whisper-tiny": partial(jobs.transcription, "openai/whisper-tiny"),
    "whisper-base": partial(jobs.transcription, "openai/whisper-base"),
    "flan-t5": partial(jobs.translation, "google/flan-t5-small"),
    "flan-t5-beams": partial(jobs.translation, "google/flan-t5-small", beams=4),
    "minilm": partial(jobs.embedding, "sentence-transformers/all-MiniLM-L6-v2"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.tasks", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--bits", nargs="+", type=int, choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    print(describe_machine([]), f"{given.threads} threads; seconds, with each result's error in brackets\n")
    print("| Job | Bits | Rushlight | Peers | Speed-up |\n|---|---|---|---|---|", flush=True)
    for job in given.jobs:
        for bits in given.bits:
            name, *cells = JOBS[job](bits, given.threads).run(given.rounds)
            print("| " + " | ".join([name, str(bits), *cells]) + " |", flush=True)


if __name__ == "__main__":
    main()
