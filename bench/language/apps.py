"""What apps do beyond one plain reply. Each function gives tokens per second without it, and with it."""

import json
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random
from typing import Any

import jsonschema
import rushlight
from rushlight.llm import LanguageModel, Reply

from bench.language.schemas import random_schema

Rates = tuple[float, float]
STORIES = [
    "Write a long story about a fox who learns to sail.",
    "Explain in detail how a lighthouse works.",
    "Describe the history of bread.",
    "Give advice to someone who is moving to a new city.",
]
LETTER = """Dear Ms Alder,

Thank you for your letter about the delivery of oak planks to our workshop. The order was placed on \
Monday, and we were told that it would arrive within five working days. It has now been three weeks, and \
we have received only half of the planks. Four of those were cracked along the grain and cannot be used \
for furniture.

We have two tables and a cabinet waiting to be finished, and our customers are growing impatient. Please \
send the rest of the order by Friday, together with four new planks. If that is not possible, we would \
like our money back, so that we can buy the wood elsewhere.

We have bought from your mill for eleven years, and hope to go on doing so."""
CODE = """def read_scores(path):
    data = {}
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            if not line.strip() or line.startswith("#"):
                continue
            name, _, score = line.partition(",")
            try:
                data[name.strip()] = float(score)
            except ValueError:
                raise ValueError(f"line {number} has no score") from None
    return data"""
EDITS = [
    f"{LETTER}\n\nCopy this letter word for word, but write pine in place of oak.",
    f"```python\n{CODE}\n```\n\nRename the variable data to scores, and show the whole function.",
]


def _rate(replies: Iterable[Reply]) -> float:
    start, count = time.perf_counter(), 0
    for reply in replies:
        str(reply)
        count += len(reply.tokens)
    return count / (time.perf_counter() - start)


def _in_turns(plain: Callable[[], float], other: Callable[[], float], rounds: int = 11) -> Rates:
    pairs = [(plain(), other()) for _ in range(rounds + 1)][1:]
    return statistics.median(each[0] for each in pairs), statistics.median(each[1] for each in pairs)


def two_chats(model: LanguageModel) -> Rates:
    """Each has 700 tokens of its own before its turns, and the two take turns message by message."""
    random = Random(0)

    def rate(count: int) -> float:
        chats = [model.chat(model.decode(random.choices(range(1000, 9000), k=700))) for _ in range(count)]
        _rate(chat.send("Hello", max_tokens=1) for chat in chats)
        return _rate(chat.send(each, max_tokens=16, speculate=False) for each in STORIES for chat in chats)

    return _in_turns(lambda: rate(1), lambda: rate(2), 3)


def four_replies(model: LanguageModel) -> Rates:
    settings = {"max_tokens": 32, "speculate": False}
    return _in_turns(
        lambda: _rate([model.generate(STORIES[0], **settings)]),
        lambda: _rate([model.generate(each, **settings) for each in STORIES]),
    )


def _with_schemas(model: LanguageModel, temperature: float) -> Rates:
    """The time includes reading each schema. A free reply is as long as the one with the schema."""
    seconds, counts = [0.0, 0.0], [0, 0]

    def timed(side: int, **settings: Any) -> Reply:
        start = time.perf_counter()
        reply = model.generate(
            "Describe a book in JSON.", temperature=temperature, speculate=False, **settings
        )
        str(reply)
        seconds[side] += time.perf_counter() - start
        counts[side] += len(reply.tokens)
        return reply

    for seed in range(200):
        schema = random_schema(Random(seed))
        reply = timed(1, schema=schema, seed=seed)
        jsonschema.validate(json.loads(reply.text), schema, format_checker=jsonschema.FormatChecker())
        timed(0, max_tokens=len(reply.tokens), seed=seed)
    return counts[0] / seconds[0], counts[1] / seconds[1]


def _with_guesses(model: LanguageModel, prompts: list[str]) -> Rates:
    texts = set()

    def rate(speculate: bool) -> float:
        replies = []

        def reply_to(prompt: str) -> Reply:
            replies.append(model.generate(prompt, max_tokens=160, stop="\n```\n", speculate=speculate))
            return replies[-1]

        result = _rate(map(reply_to, prompts))
        texts.add(tuple(map(str, replies)))
        return result

    rates = _in_turns(lambda: rate(False), lambda: rate(True))
    if len(texts) > 1:
        raise RuntimeError("speculation has changed a reply")
    return rates


# Whether each needs a model whose replies make sense.
TASKS: dict[str, tuple[Callable[[LanguageModel], Rates], bool]] = {
    "two chats in turns": (two_chats, True),
    "four replies at once": (four_replies, False),
    "200 random schemas, greedy": (lambda model: _with_schemas(model, 0), True),
    "200 random schemas, sampled": (lambda model: _with_schemas(model, 0.8), True),
    "speculation, editing a letter": (lambda model: _with_guesses(model, EDITS[:1]), True),
    "speculation, editing code": (lambda model: _with_guesses(model, EDITS[1:]), True),
    "speculation, free writing": (lambda model: _with_guesses(model, STORIES), True),
}


def measure(task: str, path: Path, threads: int) -> Rates:
    return TASKS[task][0](rushlight.llm.load(path, threads))
