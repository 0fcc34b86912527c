"""Compiles a chat model from the Hugging Face hub into one file, and talks to it."""

import tempfile
from pathlib import Path

import rushlight

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "smollm2.pte"
    rushlight.llm.compile("HuggingFaceTB/SmolLM2-135M-Instruct").save(path)
    megabytes = path.stat().st_size / 1e6
    chat = rushlight.llm.load(path).chat("Answer in one sentence.")

for message in ("What is the capital of France?", "Which river runs through it?"):
    print(">", message)
    reply = chat.send(message, max_tokens=60)
    for piece in reply:
        print(piece, end="", flush=True)
    print(f"\n[{reply.speed.tokens_per_second:.0f} tokens per second, from {megabytes:.0f} MB]")
