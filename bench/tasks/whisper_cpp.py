"""whisper.cpp, built for this CPU, and its file for a model of transformers."""

import ctypes
import re
import struct
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.tasks.race import FOLDER

_NAMES = {
    "^model\\.": "",
    "layers": "blocks",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}
# ggml's numbers for the types of tensors, and for a file in Q8_0 with the second version of its blocks.
_F32, _F16, _Q8_0, _FILE_IN_Q8_0 = 0, 1, 8, 2007


def _tensor(name: str, values: Any, bits: int) -> bytes:
    import gguf

    for theirs, own in _NAMES.items():
        name = re.sub(theirs, own, name)
    if "conv" in name and values.ndim == 1:
        values = values[:, None]
    # It aborts on a file in float32, so its widest is float16.
    kind = _F16 if bits == 32 or "conv" in name else _Q8_0
    if values.ndim == 1 or not name.endswith("weight"):
        kind = _F32
    content = gguf.quants.quantize(values, gguf.GGMLQuantizationType(kind))
    header = struct.pack(f"<{3 + values.ndim}i", values.ndim, len(name), kind, *values.shape[::-1])
    return header + name.encode() + bytes(content.tobytes())


def _write(name: str, bits: int, path: Path) -> None:
    import transformers

    model = transformers.WhisperModel.from_pretrained(name, dtype="float32")
    processor, config = transformers.AutoProcessor.from_pretrained(name), model.config
    sizes = [
        config.vocab_size,
        config.max_source_positions,
        config.d_model,
        config.encoder_attention_heads,
        config.encoder_layers,
    ]
    sizes += [
        config.max_target_positions,
        config.d_model,
        config.decoder_attention_heads,
        config.decoder_layers,
    ]
    filters = np.float32(processor.feature_extractor.mel_filters.T)
    # Only English is spoken, so the tokens that are no whole characters do not matter.
    words = [processor.tokenizer.decode([token]).encode() for token in range(config.eos_token_id)]
    parts = [
        b"lmgg",
        struct.pack(
            "<13i", *sizes, config.num_mel_bins, _F16 if bits == 32 else _FILE_IN_Q8_0, *filters.shape
        ),
    ]
    parts += [
        filters.tobytes(),
        struct.pack("<i", len(words)),
        *(struct.pack("<i", len(word)) + word for word in words),
    ]
    path.write_bytes(
        b"".join(parts + [_tensor(key, value.numpy(), bits) for key, value in model.state_dict().items()])
    )


def transcriber(name: str, bits: int, threads: int, flash: bool) -> Callable[[Any], str]:
    package, path = FOLDER / "whisper.cpp", FOLDER / f"{name.replace('/', '-')}-{bits}.bin"
    if not package.exists():
        # The wheel has no AVX-512.
        install = [
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-binary",
            "pywhispercpp",
            "--target",
            str(package),
        ]
        subprocess.run([sys.executable, "-m", *install, "pywhispercpp==1.5.1"], check=True)
    if not path.exists():
        _write(name, bits, path)
    # Its module does not know where they are.
    for library in ("ggml-base", "ggml-cpu", "ggml", "whisper"):
        ctypes.CDLL(str(min(package.glob(f"lib{library}.so*"))))
    sys.path.insert(0, str(package))
    from pywhispercpp.model import Model

    settings = {
        "n_threads": threads,
        "language": "en",
        "no_context": True,
        "temperature_inc": 0.0,
        "print_progress": False,
    }
    model = Model(
        str(path), redirect_whispercpp_logs_to=None, context_params={"flash_attn": flash}, **settings
    )
    return lambda samples: " ".join(segment.text for segment in model.transcribe(samples))
