"""Each limit of SECURITY.md, at its edge and past it, under caps on memory, stack and time."""

import io
import json
import os
import re
import select
import shutil
import socket
import struct
import subprocess
import sys
import time
import wave
import zipfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import rushlight
import torch
from checks import Function
from rushlight.llm._jinja import tree_of
from tiny_models import bigram_program, byte_level
from tiny_tasks import FROZEN

CAPS = ["prlimit", f"--as={4 << 30}", f"--stack={2 << 20}", "--core=0", "timeout", "120"]
# By default these two take address space for each core.
SETTINGS = os.environ | {"MALLOC_ARENA_MAX": "2", "OPENBLAS_NUM_THREADS": "1", "RUSHLIGHT_API_KEY": ""}
ONE = torch.ones(1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    shutil.copytree(FROZEN, folder, dirs_exist_ok=True)
    bigram_program(folder, byte_level(), context=2**30).save(folder / "endless.pte")
    export(folder / "sum.pt2", lambda x: x.sum(), torch.ones(2), shapes=(({0: torch.export.Dim("n")},),))
    export(folder / "branch.pt2", lambda p, x: torch.cond(p, either, either, (p, x)), ONE > 0, ONE)
    export(folder / "loop.pt2", lambda n: torch.while_loop(lambda i: i > 0, lambda i: (i - 1,), (n,)), ONE[0])
    export(folder / "large.pt2", lambda x: x.expand(2**20).cumsum(0).sum(), ONE)
    for name in ("sum", "loop", "large"):
        rushlight.compile(folder / f"{name}.pt2").save(folder / f"{name}.pte")
    return folder


def either(p, x):
    return x * p


def export(path, function, *args, shapes=None):
    torch.export.save(torch.export.export(Function(function), args, dynamic_shapes=shapes), path)


def written(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return name


def nested(depth, wrap, inner):
    return nested(depth - 1, wrap, wrap(inner)) if depth else inner


# Each of these writes its files into the current folder, and gives a command.


def compiling(function):
    export("made.pt2", function, ONE)
    return "rushlight", "compile", "made.pt2"


def compiling_changed(name, change):
    with zipfile.ZipFile(name) as old, zipfile.ZipFile("made.pt2", "w") as new:
        for entry in old.namelist():
            content = old.read(entry)
            new.writestr(entry, change(content.decode()) if entry.endswith("models/model.json") else content)
    return "rushlight", "compile", "made.pt2"


def branches(depth):
    def deepened(text):
        def within(inner):
            graph = json.loads(text)["graph_module"]["graph"]
            branch = next(node for node in graph["nodes"] if node["target"].endswith("cond"))
            branch["inputs"][1]["arg"]["as_graph"]["graph"] = inner
            return graph

        model = json.loads(text)
        model["graph_module"]["graph"] = nested(depth - 1, within, model["graph_module"]["graph"])
        return json.dumps(model)

    return compiling_changed("branch.pt2", deepened)


def expression(depth):
    # The symbol and its name are two levels.
    wrapped = "(" * (depth - 2) + r"\g<0>" + ")" * (depth - 2)
    return compiling_changed("sum.pt2", lambda text: re.sub(r"Symbol\(.*?\)", wrapped, text))


def plan(size):
    """The file has a hole between its plan and its weights."""
    content = bytearray(Path("sum.pte").read_bytes())
    (start,) = struct.unpack_from("<Q", content, 24)
    struct.pack_into("<QQ", content, 16, size, 2**31)
    with open("made.pte", "wb") as file:
        file.write(content[:start])
        file.seek(2**31)
        file.write(content[start:])
        file.truncate()
    return running("made.pte", ONE)


def running(model, x, *options):
    np.save("x.npy", x)
    return "rushlight", "run", model, "x.npy", *options


def archive(claimed):
    """Zeros shrink about a thousand times. A larger claim must be refused before its memory is taken."""
    np.savez_compressed("x.npz", np.zeros(2**22, np.float32))
    content = bytearray(Path("x.npz").read_bytes())
    if claimed:
        struct.pack_into("<I", content, content.rindex(b"PK\1\2") + 24, claimed)
    return "rushlight", "run", "sum.pte", written("x.npz", bytes(content))


def with_tokenizer(last_token=0, steps=0, template=""):
    tokenizer = {
        "model": {"type": "BPE", "vocab": {"a": last_token}, "merges": []},
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}] * steps},
        "decoder": {"type": "Fuse"},
        "added_tokens": [],
    }
    code = """import sys
from rushlight import _native
from rushlight.llm._language import Language
tokenizer = _native.Tokenizer(Language(sys.argv[1], [], [], 9, 9))
_native.ChatTemplate(tokenizer, sys.argv[2]).render('[{"role": "user", "content": ""}]', "[]", "")"""
    return sys.executable, "-c", code, json.dumps(tokenizer), json.dumps({"tree": tree_of(template)})


def template_steps(count):
    # Each repeat is a step.
    return with_tokenizer(template=f"{{% for _ in range(64) %}}{{{{ '' * {count // 64} }}}}{{% endfor %}}")


def template_text(size):
    loop = "{% for _ in range(32) %}{{ 'a' * 1024 * 1024 }}{% endfor %}"
    return with_tokenizer(template=f"{{% set all %}}{loop}{'a' * (size - 2**25)}{{% endset %}}")


def generating(*options, model="endless.pte"):
    return "rushlight", "generate", model, "--max-tokens=2", "--threads=1", *options


def messages(depth):
    message = {"role": "user", "content": "a", "more": nested(depth - 2, lambda inner: [inner], 0)}
    return generating("--messages", written("messages.json", [message]), model="vision_language.pte")


def schema(content):
    return generating("a", "--json", "--schema", written("schema.json", content))


def holding(*schemas):
    return {"type": "object", "properties": {str(name): each for name, each in enumerate(schemas)}}


def picture(width, height):
    PIL.Image.new("1", (width, height)).save("made.png")
    return "rushlight", "classify", "image_classifier.pte", "made.png"


def scans(count):
    PIL.Image.new("L", (8, 8)).save(file := io.BytesIO(), "JPEG", progressive=True)
    start, *own = file.getvalue()[:-2].split(b"\xff\xda")
    content = b"\xff\xda".join([start, *own, *own[-1:] * (count - len(own))]) + b"\xff\xd9"
    return "rushlight", "classify", "image_classifier.pte", written("made.jpg", content)


def noise(rate, length, channels=1):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((channels, 1, rate, length, "NONE", ""))
        sound.writeframes(np.random.default_rng(0).bytes(length * channels))
    return file.getvalue()


def hearing(rate, channels=1):
    return "rushlight", "transcribe", "ctc.pte", written("made.wav", noise(rate, rate // 4, channels))


# What makes the command, a value that is taken, one that is not, and the message for that.
COMMANDS = {
    "axes": (lambda n: compiling(lambda x: x.view([1] * n) + 1), 12, 13, "the most is 12"),
    "elements": (
        lambda n: compiling(lambda x: x.expand(n)[-1] + 1),
        2**48,
        2**48 + 1,
        "cannot have the shape",
    ),
    "branches": (branches, 32, 33, "more than 32 deep"),
    "expression": (expression, 200, 201, "expression"),
    "plan": (plan, 2**31 - 2, 2**31 - 1, "header is damaged"),
    "memory": (
        lambda n: running("large.pte", ONE, f"--memory-limit={n}"),
        2**22 + 2**16,
        2**22 - 1,
        "memory_limit",
    ),
    "rounds": (lambda n: running("loop.pte", np.float32(n)), 10**7, 10**7 + 1, "budget of 10000000"),
    "archive": (archive, None, 2**32 - 2, "archive is damaged"),
    "vocabulary": (lambda n: with_tokenizer(last_token=n - 1), 2**24, 2**24 + 1, "a token numbered"),
    "tokenizer": (lambda n: with_tokenizer(steps=n), 64, 65, "65 steps, and may have 64"),
    "threads": (lambda n: running("sum.pte", ONE, f"--threads={n}"), 1024, 1025, "from 1 to 1024"),
    "json": (messages, 200, 201, "deep"),
    # The loop takes some steps too, and every schema has some states.
    "template steps": (template_steps, 2**25 - 2048, 2**25, "more than 33554432 steps"),
    "states": (lambda n: schema({"const": "a" * n}), 2**20 - 2048, 2**20, "too complex"),
    "template text": (template_text, 2**25, 2**25 + 1, "more than 33554432 bytes"),
    "schema": (lambda n: schema(nested(n - 1, holding, {"type": "null"})), 64, 65, "more than 64 deep"),
    "properties": (lambda n: schema(holding(*[{"type": "null"}] * n)), 500, 501, "over 500 properties"),
    "stops": (lambda n: generating("a", *["--stop=b"] * n), 64, 65, "64 are the most"),
    "stop": (lambda n: generating("a", "--stop", "b" * n), 1024, 1025, "from 1 to 1024"),
    "beams": (lambda n: generating("a", f"--num-beams={n}"), 16, 17, "from 1 to 16"),
    "pixels": (lambda n: picture(8192, n), 8192, 8193, "to 67108864 in all"),
    "side": (lambda n: picture(n, 1), 65_536, 65_537, "at most 65536"),
    "scans": (scans, 500, 501, "more than 500 scans"),
    "high rate": (hearing, 768_000, 768_001, "to 768000"),
    "low rate": (hearing, 1000, 999, "from 1000"),
    "channels": (lambda n: hearing(16_000, n), 256, 257, "from 1 to 256"),
}


# Loading that plan reads two gigabytes.
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.sweep] * (name == "plan")) for name in COMMANDS]
)
def test_a_command(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    command, taken, refused, message = COMMANDS[name]
    for value, status in [(taken, 0), (refused, 1)]:
        done = subprocess.run([*CAPS, *command(value)], env=SETTINGS, capture_output=True, text=True)
        assert done.returncode == status, done.stderr[-999:]
    assert message in done.stderr


@contextmanager
def serving(model):
    """Gives a function that sends some bytes on a new connection."""
    line = [*CAPS, "rushlight", "serve", model, "--port=0", "--threads=1"]
    with subprocess.Popen(line, env=SETTINGS, stdout=subprocess.PIPE) as process, ExitStack() as stack:
        stack.callback(process.terminate)
        port = int(re.search(rb":(\d+)/v1", process.stdout.readline())[1])

        def send(content):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            connection.sendall(content)
            return connection

        yield send


def status_of(connection):
    return int(connection.recv(12, socket.MSG_WAITALL)[9:])


def rest_of(connection):
    with connection.makefile("rb") as file:
        return file.read()


def post(path, body, size=0):
    content = body if isinstance(body, bytes) else json.dumps(body).ljust(size).encode()
    kind = "Content-Type: multipart/form-data; boundary=boundary"
    head = f"POST /v1/{path} HTTP/1.0\r\nHost: localhost\r\n{kind}\r\nContent-Length: {len(content)}\r\n\r\n"
    return head.encode() + content


def get(size=0):
    return b"GET /v1/models HTTP/1.0\r\nHost: localhost\r\nX: ".ljust(size - 4, b"x") + b"\r\n\r\n"


def form(sound, fields=2):
    """The response is a stream, so it starts long before all is heard."""
    parts = [(b"file", sound), *[(b"stream", b"true")] * (fields - 1)]
    part = b"--boundary\r\nContent-Disposition: form-data; name=%b\r\n\r\n%b\r\n"
    return post("audio/transcriptions", b"".join(part % each for each in parts) + b"--boundary--")


# The model, what makes the request, the most that is taken, and the status and the message for one more.
REQUESTS = {
    "sound": ("ctc", lambda n: form(noise(1000, n)), 6 * 3600 * 1000, 400, "longer than 6 hours"),
    "texts": ("embedder", lambda n: post("embeddings", {"input": ["a"] * n}), 2048, 400, "to 2048"),
    "fields": ("ctc", lambda n: form(noise(1000, 250), n), 64, 400, "more than 64 fields"),
    "header": ("embedder", get, 16 << 10, 431, "more than 16384 bytes"),
    "body": ("embedder", lambda n: post("embeddings", {"input": "a"}, n), 4 << 20, 413, "4194304 bytes"),
    "body with pictures": (
        "vision_language",
        lambda n: post("completions", {"prompt": "a"}, n),
        26 << 20,
        413,
        "27262976 bytes",
    ),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request(name, folder):
    model, request, most, status, message = REQUESTS[name]
    with serving(folder / f"{model}.pte") as send:
        assert status_of(refused := send(request(most + 1))) == status
        assert message.encode() in rest_of(refused)
        assert status_of(send(request(most))) == 200


def test_connections(folder):
    with serving(folder / "embedder.pte") as send:
        *taken, refused = (send(b"") for _ in range(201))
        assert status_of(refused) == 503 and b"its 200 connections" in rest_of(refused)
        taken[-1].sendall(get())
        assert status_of(taken[-1]) == 200


def test_requests_that_run_and_that_wait(folder):
    with serving(folder / "endless.pte") as send:
        waiting = [
            send(post("completions", {"prompt": "a", "max_tokens": 2**29, "logprobs": 0, "stream": True}))
            for _ in range(81)
        ]
        answered = []
        while len(answered) < 17:
            waiting.remove(ready := select.select(waiting, [], [], 20)[0][0])
            answered.append((status_of(ready), ready))
        assert sorted(status for status, _ in answered) == [200] * 16 + [503]
        assert b"busy with 80 requests" in rest_of(dict(answered)[503])


@pytest.mark.sweep
def test_clients_that_are_slow(folder):
    request, count = post("embeddings", {"input": "a"}), 3000
    with serving(folder / "embedder.pte") as send:
        # They pause in a header, in a body, and before more responses than a socket holds.
        pages = b"GET /page.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * count + get()
        early, late = ([send(request[:9]), send(request[:-9]), send(pages)] for _ in range(2))
        time.sleep(20)
        early[0].sendall(request[9:])
        early[1].sendall(request[-9:])
        assert [rest_of(each).count(b" 200 OK") for each in early] == [1, 1, count + 1]
        time.sleep(20)
        assert [rest_of(each) for each in late[:2]] == [b"", b""]
        with pytest.raises(ConnectionResetError):
            rest_of(late[2])
