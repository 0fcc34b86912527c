"""Each job is timed from text or samples to text or vectors."""

import pydoc_data.topics
import re
import shutil
from functools import partial
from typing import Any

import numpy as np

from bench.tasks import voice, whisper_cpp
from bench.tasks.race import FOLDER, FORMATS, Race, for_ctranslate2, ours


def transcription(name: str, bits: int, threads: int) -> Race:
    """Greedy, with timestamps, and with the language given."""
    import faster_whisper

    samples, task = voice.story(), ours(name, bits, threads)
    folder = for_ctranslate2(name, "tokenizer.json")
    model = faster_whisper.WhisperModel(folder, "cpu", compute_type=FORMATS[bits][1], cpu_threads=threads)
    settings = {"language": "en", "beam_size": 1, "temperature": 0, "condition_on_previous_text": False}
    entries = {
        "Rushlight": lambda: str(task.transcribe(samples, language="en")),
        "faster-whisper": lambda: "".join(each.text for each in model.transcribe(samples, **settings)[0]),
    }
    for flash in (False, True):
        entries[f"whisper.cpp, {flash}"] = partial(
            whisper_cpp.transcriber(name, bits, threads, flash), samples
        )
    job = f"{name}, {len(samples) / voice.RATE:.0f} s of speech"
    return Race(job, entries, lambda text: voice.word_errors(text, voice.STORY), 0.1)


def translation(name: str, bits: int, threads: int, beams: int = 1) -> Race:
    """One sentence at a time. Each reply has equally many tokens, so that all engines do the same work."""
    import ctranslate2
    import transformers

    count, prompts = 24, [f"translate English to German: {each}" for each in voice.sentences()[:12]]
    task, tokenizer = ours(name, bits, threads), transformers.AutoTokenizer.from_pretrained(name)
    theirs = ctranslate2.Translator(
        for_ctranslate2(name), compute_type=FORMATS[bits][1], intra_threads=threads
    )
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    limits = {"num_beams": beams, "min_new_tokens": count, "max_new_tokens": count}
    made = (model.generate(**tokenizer(each, return_tensors="pt"), **limits)[0] for each in prompts)
    wanted = " ".join(tokenizer.decode(each, skip_special_tokens=True) for each in made)

    def by_ctranslate2(prompt: str) -> str:
        source = tokenizer.convert_ids_to_tokens(tokenizer.encode(prompt))
        result = theirs.translate_batch(
            [source], beam_size=beams, min_decoding_length=count, max_decoding_length=count
        )
        return str(
            tokenizer.decode(
                tokenizer.convert_tokens_to_ids(result[0].hypotheses[0]), skip_special_tokens=True
            )
        )

    entries = {
        "Rushlight": lambda: " ".join(
            str(task.generate(each, num_beams=beams, min_tokens=count, max_tokens=count)) for each in prompts
        ),
        "CTranslate2": lambda: " ".join(map(by_ctranslate2, prompts)),
    }
    job = f"{name}, {len(prompts)} replies" + (f" of {beams} beams" if beams > 1 else "")
    # Once one token differs, so does the rest of a reply.
    return Race(job, entries, lambda text: voice.word_errors(text, wanted), 0 if bits == 32 else 0.5)


def _onnx_files(name: str, bits: int) -> list[Any]:
    """As the hub has it, and with ONNX Runtime's fusions, which miss the attention of a newer export."""
    import transformers
    from huggingface_hub import hf_hub_download
    from onnxruntime import quantization
    from onnxruntime.transformers import optimizer

    def path(kind: str) -> Any:
        return FOLDER / f"{name.replace('/', '-')}-{kind}.onnx"

    if not path("fused-8").exists():
        shutil.copy(hf_hub_download(f"Xenova/{name.partition('/')[2]}", "onnx/model.onnx"), path("plain-32"))
        config = transformers.AutoConfig.from_pretrained(name)
        fused = optimizer.optimize_model(
            str(path("plain-32")), "bert", config.num_attention_heads, config.hidden_size
        )
        if fused.get_fused_operator_statistics()["Attention"] != config.num_hidden_layers:
            raise SystemExit("ONNX Runtime did not fuse the attention, so it would not be at its best")
        fused.save_model_to_file(str(path("fused-32")))
        for kind in ("plain", "fused"):
            options = {"per_channel": True, "reduce_range": True, "extra_options": {"DefaultTensorType": 1}}
            quantization.quantize_dynamic(
                path(f"{kind}-32"), path(f"{kind}-8"), ["MatMul", "Gemm", "Attention"], **options
            )
    return [path(f"{kind}-{bits}") for kind in ("plain", "fused")]


def embedding(name: str, bits: int, threads: int) -> Race:
    """For a model that takes the mean of its tokens."""
    import onnxruntime
    import sentence_transformers

    manual = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    texts = list(dict.fromkeys(each for each in re.split(r"(?<=\.) ", manual) if 10 < len(each) < 600))[:1000]
    task, model = ours(name, bits, threads), sentence_transformers.SentenceTransformer(name)
    wanted, options = model.encode(texts, normalize_embeddings=True), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads

    def in_sorted_batches(session: Any, size: int) -> Any:
        tokens = model.tokenizer(texts, truncation=True, max_length=model.max_seq_length)["input_ids"]
        order, rows = np.argsort(list(map(len, tokens))), np.empty_like(wanted)
        for batch in np.split(order, range(size, len(order), size)):
            ids = np.array([tokens[i] + [0] * (len(tokens[batch[-1]]) - len(tokens[i])) for i in batch])
            hidden = session.run(
                None, {"input_ids": ids, "attention_mask": np.int64(ids > 0), "token_type_ids": 0 * ids}
            )[0]
            rows[batch] = ((ids > 0).astype(np.float32)[:, None] @ hidden)[:, 0]
        return rows

    def error_of(rows: Any) -> float:
        return float(1 - ((rows * wanted).sum(1) / np.linalg.norm(rows, axis=1)).min())

    entries: dict[str, Any] = {"Rushlight": lambda: task.embed(texts)}
    for path in _onnx_files(name, bits):
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        entries |= {
            f"ONNX Runtime, {path.stem} {size}": partial(in_sorted_batches, session, size) for size in (8, 32)
        }
    return Race(f"{name}, {len(texts)} sentences", entries, error_of, 1e-5 if bits == 32 else 0.01)
