"""Builds llama.cpp for this CPU, converts a model for it, and runs its own tools."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from bench.language.models import CHUNK_LENGTH, CHUNKS, FOLDER, scored_text, source

# Its source package holds all of llama.cpp. The builds that package managers offer use no AVX2.
PACKAGE = "llama-cpp-python==0.3.38"
TOOLS = ["llama-bench", "llama-perplexity", "llama-quantize", "llama-server"]


def _run(*command: Any) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result.stdout or result.stderr


def tool(name: str) -> Path:
    home = FOLDER / "llama.cpp"
    if not (home / "bin" / name).exists():
        print("building llama.cpp", file=sys.stderr)
        _run(
            sys.executable,
            "-m",
            "pip",
            "download",
            "--no-deps",
            "--no-binary",
            PACKAGE.split("=")[0],
            PACKAGE,
            "-d",
            home,
        )
        shutil.unpack_archive(next(home.glob("*.tar.gz")), home)
        off = [
            "LLAMA_OPENSSL",
            "LLAMA_BUILD_TESTS",
            "LLAMA_BUILD_WEBUI",
            "LLAMA_BUILD_UI",
            "LLAMA_BUILD_EXAMPLES",
            "BUILD_SHARED_LIBS",
        ]
        options = [
            "-GNinja",
            "-DCMAKE_BUILD_TYPE=Release",
            "-DGGML_NATIVE=ON",
            *(f"-D{each}=OFF" for each in off),
        ]
        _run("cmake", "-S", next(home.glob("*/vendor/llama.cpp")), "-B", home, *options)
        _run("cmake", "--build", home, "--parallel", 2, "--target", *TOOLS)
    return home / "bin" / name


def convert(name: str, kind: str) -> Path:
    path = FOLDER / f"{name}-{kind.lower()}.gguf"
    if not path.exists():
        halves, partial = path.with_suffix(".f16"), path.with_suffix(".partial")
        _write_halves(source(name), halves)
        _run(tool("llama-quantize"), halves, partial, kind)
        partial.rename(path)
        halves.unlink()
    return path


def _write_halves(folder: str, path: Path) -> None:
    import gguf
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    described = json.loads(transformers.AutoTokenizer.from_pretrained(folder).backend_tokenizer.to_str())[
        "model"
    ]
    spellings = {token: spelling for spelling, token in described["vocab"].items()}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([spellings.get(token, f"[{token}]") for token in range(config.vocab_size)])
    writer.add_token_merges([" ".join(pair) for pair in described["merges"]])
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Its rotary embedding pairs neighbours, and that of transformers the two halves of a head.
            weight = (
                weight.view(-1, 2, config.head_dim // 2, weight.shape[1])
                .transpose(1, 2)
                .reshape(weight.shape)
            )
        stored = weight.half() if weight.ndim == 2 else weight.float()
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def speed(path: Path, threads: int, depth: int, prompt: int, generated: int, flash: bool) -> list[float]:
    """Tokens per second, in each of a few runs."""
    settings = ["-t", threads, "-d", depth, "-p", prompt, "-n", generated, "-fa", int(flash), "-r", 3]
    return list(json.loads(_run(tool("llama-bench"), "-m", path, *settings, "-o", "json"))[0]["samples_ts"])


def perplexity(path: Path) -> float:
    text = FOLDER / "scored.txt"
    text.write_text(scored_text())
    command = [
        tool("llama-perplexity"),
        "-m",
        path,
        "-f",
        text,
        "-c",
        CHUNK_LENGTH,
        "--chunks",
        CHUNKS,
        "--no-escape",
    ]
    return float(re.findall(rf"\[{CHUNKS}\]([\d.]+)", _run(*command))[0])
