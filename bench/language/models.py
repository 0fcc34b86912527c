"""The models and texts of the comparison."""

import inspect
import pydoc_data.topics
from importlib import import_module
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "build" / "bench" / "language"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPES = {
    "llama-1b": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "head_dim": 64},
}
CHUNKS, CHUNK_LENGTH = 12, 512


def source(name: str) -> str:
    """A folder that transformers loads. A shape gets random weights, and SmolLM2's tokenizer."""
    import torch
    import transformers

    if name == "smollm2":
        return SMOLLM2
    folder = FOLDER / name
    if not (folder / "tokenizer.json").exists():
        config = transformers.LlamaConfig(
            **SHAPES[name],
            vocab_size=128256,
            num_attention_heads=32,
            num_key_value_heads=8,
            max_position_embeddings=8192,
            tie_word_embeddings=True,
        )
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(folder)
    return str(folder)


def scored_text() -> str:
    return "\n".join(pydoc_data.topics.topics.values())


def calibration_text() -> str:
    """Docstrings of the standard library, none of which is in the scored text."""
    modules = map(import_module, ["argparse", "decimal", "difflib", "email.message", "logging", "smtplib"])
    members = [member for module in modules for _, member in [("", module), *inspect.getmembers(module)]]
    scored = scored_text()
    texts = dict.fromkeys(inspect.getdoc(member) or "" for member in members)
    return "\n\n".join(text for text in texts if len(text) > 300 and text[:80] not in scored)[:40_000]
