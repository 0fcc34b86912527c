"""One set of files for every binding and port, and what they must give.

Each line of cases.txt has a name, and the sizes of each input. A driver runs each case twice, and prints a
line for each result: its type, its shape and its bytes.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import rushlight
import torch
from checks import Function, compiled, decibels
from their_files import flat
from tiny_models import bigram_program, byte_level, tokens_of

RELEASED = Path(__file__).parents[1] / "compatibility/version_1"
CHAT = "模型 chät.pte"
SETTINGS = {"max_tokens": 9, "temperature": 1, "seed": 3}
IN_INTEGERS = re.compile("cnn_(int8|unsigned|a8w4|a16w8)|join_int8")
C_TYPES = {
    "0": "uint8",
    "1": "int8",
    "2": "int16",
    "3": "int32",
    "4": "int64",
    "5": "float16",
    "6": "float32",
}
C_TYPES |= {"7": "float64", "9": "complex64", "11": "bool"}


class Files:
    def __init__(self, folder, target="cpu"):
        self.folder, self.lines, self.wanted = folder, [], []
        if target == "cpu":
            self.add_released()
            self.write_others()
        torch.manual_seed(0)
        x = torch.ones(1)
        counter = Function(lambda m, x: m.total.add_(x) + 0, total=torch.zeros(1))
        self.add("counter", compiled(counter, x, target=target), [x], [[x], [2 * x]])
        layer, batch = torch.nn.Linear(512, 600).requires_grad_(False), torch.randn(5, 512)
        self.add("mapped", compiled(layer, batch[0], target=target), [batch[0]], [[layer(batch[0])]] * 2)
        varying = compiled(layer, batch[:2], shapes=[{0: torch.export.Dim.DYNAMIC}], target=target)
        self.add("varying", varying, [batch], [[layer(batch)]] * 2)
        (folder / "cases.txt").write_text("\n".join(self.lines))

    def write_others(self):
        folder, x = self.folder, torch.ones(1)
        loop = Function(lambda x: torch.while_loop(lambda x: x.sum() > 0, lambda x: (x + 1,), (x,))[0])
        rushlight.compile(loop, (-x,), verify=False).save(folder / "loop.pte")
        compiled(lambda x: x.mul_(2) + 1, x.clone()).save(folder / "doubles.pte")
        bigram_program(folder, byte_level(), context=2**30).save(folder / "endless.pte")
        shutil.copy(RELEASED / "hybrid.pte", folder / CHAT)
        (folder / "cut.pte").write_bytes((RELEASED / "cnn.pte").read_bytes()[:999])

    def add_released(self):
        for each in RELEASED.iterdir():
            shutil.copy(each, self.folder)
        for path in sorted(RELEASED.glob("*.pte")):
            if rushlight.inspect(path, data=self.data_of(path.stem))["methods"][0]["partitions"]:
                continue
            arrays = np.load(path.with_suffix(".npz"))
            inputs, outputs = (
                [arrays[name] for name in arrays if name.startswith(kind)] for kind in ("in", "out")
            )
            self.add(path.stem, None, inputs, [outputs, None], arrays["least_db"])

    def data_of(self, name):
        return list(self.folder.glob(f"{name}.ptd"))

    def add(self, name, program, inputs, runs, least=(100,)):
        """A run that PyTorch's results are not known for is held against this machine's."""
        if program:
            program.save(self.folder / f"{name}.pte")
        inputs = [np.asarray(x).copy() for x in inputs]
        for number, x in enumerate(inputs):
            x.tofile(self.folder / f"{name}{number}")
        self.lines.append(";".join([name, *(" ".join(map(str, x.shape)) for x in inputs)]))
        net = rushlight.load(self.folder / f"{name}.pte", data=self.data_of(name))
        for eager in runs:
            own = [np.asarray(y).copy() for y in flat(net(*inputs))]
            self.wanted += [(name, *each) for each in zip(eager or own, own, least, strict=True)]

    def check_results(self, lines):
        for line, (name, eager, own, least) in zip(lines, self.wanted, strict=True):
            dtype, shape, content = line.split(";")
            got = np.frombuffer(bytes.fromhex(content), C_TYPES.get(dtype, dtype.lower()))
            got = got.reshape(json.loads(shape)).copy()
            assert (got.dtype, got.shape) == (own.dtype, own.shape), name
            assert decibels(got, np.asarray(eager).copy()) >= least, name
            if IN_INTEGERS.fullmatch(name) or got.dtype.kind in "biu":
                np.testing.assert_array_equal(got, own, name)

    def check_replies(self, lines):
        """They are the JSON of five replies, and of a chat that was saved and restored."""
        model = rushlight.llm.load(self.folder / CHAT)
        chat, prompts = model.chat("Größe 🎈"), ["🎈", "🎈", "🎈", model.encode("a🎈\0"), "🎈"]
        starts = [model.generate, model.generate, model.complete, model.complete, chat.send]
        *replies, history = map(json.loads, lines)
        for got, start, prompt in zip(replies, starts, prompts, strict=True):
            reply = start(prompt, **SETTINGS)
            assert (got["tokens"], got["message"], got["end"]) == (tokens_of(reply), reply.message, reply.end)
        assert history == {"system": chat.system, "turns": [list(chat.turns[0])], "dropped": 0}


def check_faults(lines, wanted):
    """Each line starts with the first of a pair, and has the second in it."""
    for line, (start, part) in zip(lines, wanted, strict=True):
        assert line.startswith(start) and part in line
