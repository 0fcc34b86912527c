"""Whom the server answers, and what no client can do to the others."""

import http.client
import json
import os
import random
import select
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import rushlight


def send(server, path="/v1/completions", body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
    return connection


def answer(server, *arguments, **headers):
    with closing(send(server, *arguments, **headers)) as connection:
        response = connection.getresponse()
        return response.status, response.read().decode()


def raw_status(server, content):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(content)
        if content.endswith(b"{"):
            connection.shutdown(socket.SHUT_WR)
        return int(connection.makefile("rb").readline().split()[1])


def posted(body, length=None):
    return b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (
        length or len(body),
        body,
    )


BROKEN = [
    (b"\x16\x03\x01 hello\r\n\r\n", 400),
    (b"GET / HTTP/1.1\r\nHost: localhost\r\nX: " + b"a" * 20_000 + b"\r\n\r\n", 431),
    (b"PUT /v1/models HTTP/1.1\r\nHost: localhost\r\n\r\n", 405),
    (b"GET /../tiny.pte HTTP/1.1\r\nHost: localhost\r\n\r\n", 404),
    (posted(b"{", 5 << 20), 413),
    (posted(b"{", 50), 400),
    (posted(b"[" * 100_000 + b"]" * 100_000), 400),
    (posted(b'{"prompt": "\xff"}'), 400),
    (posted(b'{"prompt": [-1]}'), 400),
    (posted(b"null"), 400),
]


def test_another_address_needs_a_key(served):
    line = ["rushlight", "serve", served / "tiny.pte", "--host=0.0.0.0", "--port=0"]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | {"RUSHLIGHT_API_KEY": ""})
    assert done.returncode == 1 and "set RUSHLIGHT_API_KEY" in done.stderr


def test_other_sites_are_refused(serve):
    server = serve("tiny.pte")
    assert server.url.startswith("http://127.0.0.1:")
    for headers in [{}, {"Origin": server.url}, {"Host": "LocalHost:1"}, {"Host": "[::1]"}]:
        assert answer(server, "/v1/models", **headers)[0] == 200
    for headers in [
        {"Origin": "http://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": "site.example", "Origin": "http://site.example"},
        {"Host": "localhost.site.example"},
    ]:
        assert answer(server, "/", **headers)[0] == answer(server, body={"prompt": "a"}, **headers)[0] == 403


def test_a_client_names_no_file(serve):
    server = serve("tiny.pte")
    plain, named = (
        answer(server, body={"prompt": "a"} | more)[1] for more in ({}, {"adapter": "tuned.lora"})
    )
    assert json.loads(plain)["choices"] == json.loads(named)["choices"]


@pytest.mark.parametrize("stream", [False, True])
def test_the_queue_is_bounded_and_a_client_that_goes_leaves_it(serve, stream):
    server = serve("endless.pte", "--parallel=1", "--queue=1")
    endless = {"prompt": "a", "max_tokens": 2**29, "stream": stream}
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(send(server, body=endless))) for _ in range(3)]
        unanswered, responses = {each.sock: each for each in connections}, {}
        while 503 not in responses:
            ready = select.select(unanswered, [], [], 20)[0][0]
            response = stack.enter_context(unanswered.pop(ready).getresponse())
            responses[response.status] = response
        assert b"busy with 2 requests" in responses[503].read()
    deadline = time.monotonic() + 20
    while answer(server, body={"prompt": "a", "max_tokens": 1})[0] != 200:
        assert time.monotonic() < deadline


def resident_bytes(server):
    return int(Path(f"/proc/{server.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@pytest.mark.parametrize("seconds", [4, pytest.param(300, marks=pytest.mark.sweep)])
def test_many_clients_of_all_manners(serve, served, seconds):
    server, model = serve("tiny.pte"), rushlight.llm.load(served / "tiny.pte", threads=1)
    requests = [
        {
            "prompt": "Shared start. " * (i % 4 * 25) + str(i),
            "max_tokens": 10 + 3 * i,
            "temperature": i % 2,
            "seed": i,
        }
        for i in range(40)
    ]
    wanted = [str(model.complete(**each)) for each in requests]
    end = time.monotonic() + seconds

    def client(seed):
        rng, right = random.Random(seed), 0
        while time.monotonic() < end:
            number, manner = rng.randrange(len(requests)), rng.random()
            body = requests[number] | {"stream": rng.random() < 0.5}
            if manner < 0.15:
                content, status = rng.choice(BROKEN)
                assert raw_status(server, content) == status
            elif manner < 0.3:
                with closing(send(server, body=body)):
                    time.sleep(rng.random() / 20)
            else:
                status, content = answer(server, body=body)
                events = content.split("\n\n")[:-2] if body["stream"] else [content]
                parts = [json.loads(each.removeprefix("data: "))["choices"][0]["text"] for each in events]
                assert (status, "".join(parts)) == (200, wanted[number])
                right += 1
        return right

    with ThreadPoolExecutor(32) as pool:
        counts, memory = pool.map(client, range(32)), []
        for _ in range(20):
            time.sleep(seconds / 20)
            memory.append(resident_bytes(server))
        print(f"{(right := sum(counts))} right replies; MB in use: {[each >> 20 for each in memory]}")
    assert right > 32 and [raw_status(server, content) for content, _ in BROKEN] == [
        each for _, each in BROKEN
    ]
    assert seconds < 60 or max(memory[10:]) < 1.1 * max(memory[:10])
