import os
import re
import subprocess
from contextlib import ExitStack
from typing import NamedTuple

import peft
import pytest
import rushlight
from tiny_models import ASSISTANT, bigram_program, byte_level, saved_model, scripted_program

CALL = ["<call>", '{"name": "weather", "arguments": {"city": "Oslo"}}', "</call>"]


class Server(NamedTuple):
    url: str
    port: int
    pid: int


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    """The folder of the files. endless.pte never stops."""
    folder = tmp_path_factory.mktemp("served")
    sizes = {"vocab_size": 400, "num_hidden_layers": 1, "eos_token_id": 0}
    model = saved_model(folder / "llama", "llama", template=ASSISTANT, **sizes)
    rushlight.llm.compile(folder / "llama", None, verify=False).save(folder / "tiny.pte")
    lora = peft.LoraConfig(init_lora_weights=False)
    peft.get_peft_model(model, lora).save_pretrained(folder / "tuned", save_embedding_layers=False)
    rushlight.llm.compile_adapter(folder / "tuned").save(folder / "tuned.lora")
    scripted_program(folder, "<think>", "Hm.", "</think>", "<b>Größe", "</b>", *CALL).save(
        folder / "scripted.pte"
    )
    bigram_program(folder, byte_level(), context=2**30).save(folder / "endless.pte")
    return folder


@pytest.fixture
def serve(served):
    """Starts a server for the length of the test."""
    with ExitStack() as stack:

        def start(*arguments, key=""):
            line = ["rushlight", "serve", *arguments, "--port=0", "--threads=1"]
            settings = os.environ | {"RUSHLIGHT_API_KEY": key}
            process = stack.enter_context(
                subprocess.Popen(line, cwd=served, env=settings, stdout=subprocess.PIPE)
            )
            stack.callback(process.kill)
            found = re.search(r"http://[\d.]+:(\d+)", process.stdout.readline().decode())
            return Server(found[0], int(found[1]), process.pid)

        yield start
