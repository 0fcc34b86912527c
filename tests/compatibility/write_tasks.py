"""Adds the files for tasks that are missing: PYTHONPATH=tests python -m compatibility.write_tasks

Compiling holds each against transformers. They have no checksums, so that fuzzing gets past the door.
"""

import functools
import json
import tempfile
from pathlib import Path
from unittest import mock

import rushlight
import tiny_tasks
from tiny_models import tokens_of
from tiny_tasks import FROZEN, PROSE, babble, photo

USES = {
    "embedder": lambda task: task.embed(PROSE[:90] + " Größe", prompt="query").tolist(),
    "ranker": lambda task: [each.score for each in task.rank(PROSE[:30], [PROSE[30:90], "Größe"])],
    "token_classifier": lambda task: [field for each in task.classify(PROSE[:300]) for field in each],
    "translator": lambda task: tokens_of(task.generate(PROSE[:90], num_beams=2, max_tokens=9)),
    "speech_decoder": lambda task: [field for each in task.transcribe(babble(3)) for field in each],
    "ctc": lambda task: [field for each in task.transcribe(babble(1)) for field in each],
    "image_classifier": lambda task: [field for each in task.classify(photo(30, 40)) for field in each],
    "vision_language": lambda task: tokens_of(task.generate("What?", photo(30, 40), max_tokens=9)),
}


def main():
    FROZEN.mkdir(exist_ok=True)
    options = functools.partial(rushlight._compile.Options, checksum=False, strip=True)
    for name, use in USES.items():
        if (path := FROZEN / f"{name}.pte").exists():
            continue
        with tempfile.TemporaryDirectory() as folder, mock.patch("rushlight.tasks._compile.Options", options):
            getattr(tiny_tasks, name)(Path(folder))
            rushlight.tasks.compile(folder, None).save(path)
        path.with_suffix(".json").write_text(json.dumps(use(rushlight.tasks.load(path))) + "\n")


if __name__ == "__main__":
    main()
