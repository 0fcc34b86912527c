"""Clear speech, from pretrained voices of Piper's. The weights are downloaded."""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import scipy.signal
from huggingface_hub import hf_hub_download

RATE = 16_000
VOICES = ("en_US/ljspeech/medium/en_US-ljspeech-medium", "en_US/john/medium/en_US-john-medium")
STORY = """
The keeper climbed the stairs at dusk, as he had done for many years, and lit the lamp. Far out at sea, a
small boat saw the light and turned towards the harbor. The captain said that they would be home before the
storm. By midnight the wind had risen, and rain was beating against the windows of the tower. In the village
below, the baker was already awake. She mixed flour, water and salt in a wooden bowl, and left the dough to
rise beside the oven. Her son was reading a book about the history of bridges. He wanted to become an
engineer, and he spent every summer building models out of paper and string. The next morning, the sky was
clear again. Fishermen repaired their nets, while children searched the beach for shells. A woman from the
city arrived on the early train, carrying a camera and a heavy suitcase. She asked the station master where
she could find a room for the week. He told her to follow the river until she reached the old mill. The owner
had turned it into a hotel, with a garden full of apple trees. On the third day she visited the lighthouse,
and the keeper showed her how the great lens was cleaned. He explained that the work was simple, but that it
could never be forgotten. When she left, she promised to send him the pictures. They came in the winter, in a
large brown envelope, and he hung the best one above his desk. Nobody in the village had ever seen him smile
so much. The mayor wanted a copy for the town hall, and the teacher asked for another to show to her class.
"""


def sentences() -> list[str]:
    return re.split(r"(?<=\.) ", " ".join(STORY.split()))


def _voice(name: str) -> tuple[Any, Any]:
    weights, settings = (
        hf_hub_download("rhasspy/piper-voices", f"en/{name}.onnx{end}") for end in ("", ".json")
    )
    # So that every run hears the same.
    onnxruntime.set_seed(0)
    return onnxruntime.InferenceSession(weights), json.loads(Path(settings).read_text())


def spoken(texts: list[str], voice: str = VOICES[0], is_lively: bool = True) -> Iterator[Any]:
    session, settings = _voice(voice)
    # The noise in its sound, its slowness, and the noise in its rhythm.
    scales = np.array([0.5, 1.1, 0.8] if is_lively else [0, 1, 0], np.float32)
    for text in texts:
        sounds = subprocess.check_output(
            ["espeak-ng", "-q", "--ipa", "-v", settings["espeak"]["voice"], text], text=True
        )
        ids = [
            settings["phoneme_id_map"][each][0]
            for each in "_".join(f"^{', '.join(sounds.strip().splitlines())}.$")
        ]
        clip = session.run(None, {"input": [ids], "input_lengths": [len(ids)], "scales": scales})[0].ravel()
        yield scipy.signal.resample_poly(clip, RATE, settings["audio"]["sample_rate"]).astype(np.float32)


def story(count: int | None = None) -> Any:
    """Its first sentences, of which each voice reads half."""
    told = sentences()[:count]
    clips = [*spoken(told[: len(told) // 2], VOICES[0]), *spoken(told[len(told) // 2 :], VOICES[1])]
    return np.concatenate([np.pad(clip, (0, RATE // 4)) for clip in clips])


def word_errors(got: str, wanted: str) -> float:
    """The share of the words that must be changed, added or dropped."""
    ours, theirs = (re.findall(r"[\w']+", text.lower()) for text in (got, wanted))
    costs = list(range(len(theirs) + 1))
    for count, word in enumerate(ours, 1):
        before, costs = costs, [count]
        for at, other in enumerate(theirs):
            costs.append(min(before[at] + (word != other), before[at + 1] + 1, costs[at] + 1))
    return costs[-1] / max(len(theirs), 1)
