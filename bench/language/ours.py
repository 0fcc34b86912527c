"""What is measured of Rushlight. Each function runs in a process of its own."""

import re
import time
from pathlib import Path

import numpy as np
import rushlight

from bench.language.models import CHUNK_LENGTH, CHUNKS, scored_text


def compile_model(
    source: str, path: Path, quantize: str | None, texts: list[str] | None
) -> tuple[float, float]:
    """Seconds, with PyTorch's import, and the most megabytes that the process held."""
    start = time.perf_counter()
    rushlight.llm.compile(source, quantize, calibration=texts).save(path)
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return time.perf_counter() - start, int(peak) * 1024 / 1e6


def speed(path: Path, threads: int, depth: int, prompt: int, generated: int) -> list[float]:
    """Tokens per second, in each of a few runs after a first. Choosing each token is part of it."""
    model = rushlight.llm.load(path, threads)
    random = np.random.default_rng(0)
    filled = random.integers(100, 40_000, depth).tolist()
    rates: list[float] = []
    while len(rates) <= 3:
        reply = model.complete(
            filled + random.integers(100, 40_000, prompt or 1).tolist(),
            max_tokens=generated + 1,
            temperature=0,
            speculate=False,
        )
        str(reply)
        if reply.end == "max_tokens":
            rates.append(reply.speed.tokens_per_second if generated else reply.speed.prompt_tokens_per_second)
    return rates[1:]


def perplexity(path: Path, chunks: int = CHUNKS) -> float:
    """As llama.cpp's: the second half of each chunk is scored."""
    model = rushlight.llm.load(path)
    losses = []
    for chunk in np.reshape(model.encode(scored_text())[: chunks * CHUNK_LENGTH], (chunks, -1)).tolist():
        for known in range(CHUNK_LENGTH // 2 + 1, CHUNK_LENGTH):
            logits = model.logits(chunk[:known])
            losses.append(logits.max() + np.log(np.exp(logits - logits.max()).sum()) - logits[chunk[known]])
    return float(np.exp(np.mean(losses)))


def agreement(source: str, path: Path) -> float:
    """The correlation of the logits with those of transformers, after a prompt and one more token."""
    import torch
    import transformers

    tokens = list(range(1000, 1032))
    with torch.no_grad():
        wanted = transformers.AutoModelForCausalLM.from_pretrained(source)(torch.tensor([tokens])).logits[
            0, -1
        ]
    model = rushlight.llm.load(path)
    model.logits(tokens[:-1])
    return float(np.corrcoef(model.logits(tokens), wanted.float().numpy())[0, 1])
