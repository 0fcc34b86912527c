"""Four clients of a server with OpenAI's interface."""

import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai

from bench.language.models import scored_text

CLIENTS, REQUESTS = 4, 3
# About a hundred tokens.
PROMPT_CHARACTERS, REPLY_TOKENS = 400, 64


def throughput(*command: Any) -> float:
    """Generated tokens per second, with the time for the prompts, no two of which start alike."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = list(map(str, [*command, "--port", port]))
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=20)
    text = " ".join(scored_text().split())

    def ask(number: int) -> int:
        prompt = f"{number}. {text[number * 5000 :][:PROMPT_CHARACTERS]}"
        settings: Any = {
            "max_tokens": REPLY_TOKENS,
            "temperature": 1,
            "seed": number,
            "extra_body": {"top_k": 40},
        }
        return int(client.completions.create(model="any", prompt=prompt, **settings).usage.completion_tokens)

    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            # The client tries again until the server is up.
            ask(CLIENTS * REQUESTS)
            with ThreadPoolExecutor(CLIENTS) as pool:
                start = time.perf_counter()
                return sum(pool.map(ask, range(CLIENTS * REQUESTS))) / (time.perf_counter() - start)
        finally:
            server.kill()
