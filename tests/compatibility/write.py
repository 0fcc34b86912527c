"""Adds the files that this format version lacks: PYTHONPATH=tests python -m compatibility.write

It changes none that is there. Each program has a `.npz` file with its inputs, eager PyTorch's outputs, and
how near this release comes to them.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import peft
import rushlight
import shader_ops
import torch
from checks import Function, decibels
from their_files import flat
from tiny_models import ASSISTANT, saved_model

from compatibility.models import Case, cases, exported

# Other instruction sets add in another order, and so round some integers the other way.
MARGIN_DB, FLOAT_DB = 3, 90
# A CPU that multiplies in 16 bits also rounds the activations.
ARITHMETIC_DB = 9
HYBRID = {
    "vocab_size": 400,
    "num_hidden_layers": 2,
    "layer_types": ["conv", "full_attention"],
    "num_dense_layers": 1,
    "num_experts": 3,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
}


def nearness(got, want):
    return min(decibels(got, want) - MARGIN_DB, FLOAT_DB)


def write_case(path, case):
    program = rushlight.compile(exported(case), **case.options)
    program.save(path, data=path.with_suffix(".ptd") if path.stem == "shipped" else None)
    if path.stem == "cnn_int8":
        program.save_statistics(path.with_suffix(".json"))
    got, want = flat(rushlight.load(program)(*case.args)), flat(case.module(*case.args))
    arrays = {f"input{i}": x for i, x in enumerate(case.args)}
    arrays |= {f"output{i}": y.detach() for i, y in enumerate(want)}
    least_db = np.array(list(map(nearness, got, want))) - ARITHMETIC_DB * ("precision" in case.options)
    np.savez(path.with_suffix(".npz"), least_db=least_db, **arrays)


def write_language_model(path, quantize, kind="llama", **changes):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    with tempfile.TemporaryDirectory() as folder:
        model = saved_model(
            folder, kind, **sizes | {"num_hidden_layers": 1, "tie_word_embeddings": True} | changes
        )
        rushlight.llm.compile(folder, quantize, context=600 if changes else 64).save(path)
    tokens, position = torch.tensor([[5, 300, 71, 9]]), torch.tensor([0])
    got, want = rushlight.load(path)(tokens, position), model(tokens).logits[:, -1].detach()
    np.savez(
        path.with_suffix(".npz"), least_db=[nearness(got, want)], input0=tokens, input1=position, output0=want
    )
    chat = rushlight.llm.load(path).chat("Be brief.")
    str(chat.send("Hello", max_tokens=3))
    chat.save(path.with_suffix(".chat"), cache=path.stem == "hybrid")
    return model


def write_adapter(path, model):
    """Its `.npy` file has PEFT's logits after two tokens."""
    tuned = peft.get_peft_model(
        model, peft.LoraConfig(r=2, target_modules=["q_proj", "in_proj"], init_lora_weights=False)
    )
    with tempfile.TemporaryDirectory() as folder:
        tuned.save_pretrained(folder, save_embedding_layers=False)
        rushlight.llm.compile_adapter(folder).save(path)
    np.save(path.with_suffix(".npy"), tuned(torch.tensor([[5, 300]])).logits[0, -1].detach())


def write_recording(path):
    """As a device's runner makes it."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(path.with_suffix(".pte"), f"{folder}/model.pte")
        np.save(f"{folder}/input0.npy", np.load(path.with_suffix(".npz"))["input0"])
        (runner,) = Path(__file__).parents[2].glob("build/develop/bin/rushlight-runner*")
        subprocess.run([runner, "record", "", "1", "0"], cwd=folder, check=True)
        shutil.copy(f"{folder}/report", path)


def main():
    version = rushlight.inspect(rushlight.compile(Function(torch.sin), (torch.ones(1),)))["format_version"]
    folder = Path(__file__).parent / f"version_{version}"
    folder.mkdir(exist_ok=True)
    shaded = {
        "target": "vulkan",
        "custom_ops": {shader_ops.scale_add: shader_ops.SHADERS["shaded::scale_add"]},
    }
    for name, case in (
        cases() | {"vulkan": Case(Function(shader_ops.scale_add), (torch.randn(4),), shaded)}
    ).items():
        if not (path := folder / f"{name}.pte").exists():
            write_case(path, case)
    if not (path := folder / "cnn.recording").exists():
        write_recording(path)
    for name, quantize in {
        "llama": "da8w4",
        "llama_da8w8": rushlight.Quantization("da8w8", block_size=32, cache="int8"),
        "llama_float": None,
    }.items():
        if not (path := folder / f"{name}.pte").exists():
            write_language_model(path, quantize)
    for name, quantize in {"hybrid": None, "hybrid_da8w8": "da8w8"}.items():
        if not (path := folder / f"{name}.pte").exists():
            model = write_language_model(path, quantize, "lfm2_moe", template=ASSISTANT, **HYBRID)
            if quantize is None:
                write_adapter(path.with_suffix(".lora"), model)


if __name__ == "__main__":
    main()
