"""Clear speech, from a pretrained voice of Piper's. The weights are downloaded."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import scipy.signal
import torch
from huggingface_hub import hf_hub_download

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE = 16_000


def spoken(sentences, seconds):
    """Each is a batch of one clip, with zero mean and unit variance."""
    weights, settings = (hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, VOICE + ".json"))
    voice, settings = onnxruntime.InferenceSession(weights), json.loads(Path(settings).read_text())
    for sentence in sentences:
        sounds = subprocess.check_output(["espeak-ng", "-q", "--ipa", "-v", "en-us", sentence], text=True)
        ids = [settings["phoneme_id_map"][each][0] for each in "_".join(f"^{sounds.strip()}.$")]
        # Without noise, so that every run hears the same.
        inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": np.float32([0, 1, 0])}
        clip = voice.run(None, inputs)[0].ravel()
        clip = scipy.signal.resample_poly(clip, RATE, settings["audio"]["sample_rate"])
        clip = np.pad(clip, (0, seconds * RATE - len(clip)))
        yield torch.tensor((clip - clip.mean()) / clip.std(), dtype=torch.float32)[None]
