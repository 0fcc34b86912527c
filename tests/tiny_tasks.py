"""Small random models for each task, in folders as transformers saves them."""

import json
import pydoc_data.topics
from functools import cache
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from rushlight.tasks._speech import _babble
from tiny_models import byte_level

FROZEN = Path(__file__).parent / "compatibility/tasks"
PROSE = " ".join(pydoc_data.topics.topics["naming"].split())
WIDTHS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SEQ2SEQ = {"d_model": 32, "init_std": 0.3} | {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
PICTURES = (
    "{% for m in messages %}<|start|>{{ m.role }}:{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}"
    "{% endif %}<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant:{% endif %}"
)


def babble(seconds):
    return _babble(16_000, seconds).numpy()


def saved(folder, kind, config, *others):
    """Returns the model."""
    torch.manual_seed(0)
    model = kind.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        # Norms start as ones and biases as zeros, which would hide a mistake.
        parameter += 0.1 * torch.randn_like(parameter) * (parameter.ndim == 1 or "relative" in name)
    for each in (model, *others):
        each.save_pretrained(folder)
    return model


@cache
def word_pieces():
    """Its vocabulary is listed, since the trainer's differs from run to run."""
    letters = list("abcdefghijklmnopqrstuvwxyz0123456789")
    words = sorted({word for word in PROSE.lower().split()[:300] if word.isalpha() and len(word) > 1})
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *".,:",
        *letters,
        *(f"##{each}" for each in letters),
        *words,
    ]
    return transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)}, model_max_length=48)


def encoder(folder, head="", kind="bert", **changes):
    sizes = WIDTHS | {
        "vocab_size": len(word_pieces()),
        "max_position_embeddings": 50,
        "initializer_range": 0.3,
        "pad_token_id": 0,
    }
    config = transformers.AutoConfig.for_model(kind, **sizes | changes)
    return saved(folder, getattr(transformers, f"AutoModel{head}"), config, word_pieces())


def embedder(folder, pooling="mean", include_prompt=True, kind="bert", **changes):
    import sentence_transformers
    from sentence_transformers.sentence_transformer import modules

    encoder(folder, kind=kind, **changes)
    layers = [modules.Transformer(str(folder)), modules.Pooling(32, pooling, include_prompt=include_prompt)]
    model = sentence_transformers.SentenceTransformer(
        modules=[*layers, modules.Dense(32, 16), modules.Normalize()], prompts={"query": "the name: "}
    )
    model.save(str(folder), create_model_card=False)
    return model


def ranker(folder):
    """Its tokenizer is a Unigram."""
    words = sorted({f"▁{word}" for word in PROSE.split()[:100] if word.isalpha()})
    pieces = [*"▁abcdefghijklmnopqrstuvwxyz.,", *words]
    special = [(each, 0.0) for each in ("<s>", "<pad>", "</s>", "<unk>", "<mask>")]
    vocabulary = special + [(piece, -5 - i / 100) for i, piece in enumerate(pieces)]
    sizes = WIDTHS | {"vocab_size": len(vocabulary), "max_position_embeddings": 50, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model("xlm-roberta", **sizes, num_labels=1)
    tokenizer = transformers.XLMRobertaTokenizer(vocab=vocabulary, model_max_length=48)
    return saved(folder, transformers.AutoModelForSequenceClassification, config, tokenizer)


def token_classifier(folder):
    return encoder(
        folder, "ForTokenClassification", id2label=dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))
    )


def framed_bytes():
    backend = byte_level(280)
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<|start|> $A <|end|>", special_tokens=[("<|start|>", 0), ("<|end|>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|end|>", pad_token="<|start|>"
    )


def translator(folder, kind="t5", generation=(), **changes):
    sizes = SEQ2SEQ | {"max_position_embeddings": 300}
    if kind.endswith("t5"):
        sizes = {
            "d_model": 32,
            "d_kv": 16,
            "d_ff": 32,
            "num_layers": 2,
            "num_heads": 2,
            "initializer_factor": 3.0,
            "tie_word_embeddings": False,
        }
    tokens = {
        "vocab_size": 280,
        "decoder_start_token_id": 0,
        "pad_token_id": 0,
        "bos_token_id": 0,
        "eos_token_id": 1,
    }
    model = saved(
        folder,
        transformers.AutoModelForSeq2SeqLM,
        transformers.AutoConfig.for_model(kind, **sizes | tokens | changes),
        framed_bytes(),
    )
    model.generation_config.update(**dict(generation))
    model.generation_config.save_pretrained(folder)
    return model


def speech_decoder(folder):
    """It hears two seconds at a time."""
    backend = byte_level(280)
    names = ["en", "de", "translate", "transcribe", "startofprev", "nospeech", "notimestamps"]
    backend.add_special_tokens([f"<|{name}|>" for name in ["endoftext", "startoftranscript", *names]])
    backend.add_tokens([f"<|{step / 50:.2f}|>" for step in range(101)])
    tokens = {"bos_token_id": 280, "eos_token_id": 280, "pad_token_id": 280, "decoder_start_token_id": 281}
    config = transformers.WhisperConfig(
        vocab_size=390,
        num_mel_bins=8,
        max_source_positions=100,
        max_target_positions=24,
        begin_suppress_tokens=[280],
        **SEQ2SEQ,
        **tokens,
    )
    extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=2, n_fft=64)
    model = saved(
        folder,
        transformers.AutoModelForSpeechSeq2Seq,
        config,
        extractor,
        transformers.PreTrainedTokenizerFast(tokenizer_object=backend),
    )
    model.generation_config = transformers.GenerationConfig(
        **tokens,
        begin_suppress_tokens=[280],
        is_multilingual=True,
        lang_to_id={"<|en|>": 282, "<|de|>": 283},
        task_to_id={"translate": 284, "transcribe": 285},
        no_timestamps_token_id=288,
        max_initial_timestamp_index=10,
    )
    model.generation_config.save_pretrained(folder)
    return model


def ctc(folder, kind="wav2vec2"):
    folder.mkdir(exist_ok=True)
    (folder / "vocab.json").write_text(
        json.dumps({piece: i for i, piece in enumerate(["<pad>", "|", *"ABCDEF", "<unk>"])})
    )
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", bos_token=None, eos_token=None)
    front = {
        "conv_dim": [8, 8],
        "conv_kernel": [32, 20],
        "conv_stride": [16, 20],
        "num_conv_pos_embeddings": 4,
        "num_conv_pos_embedding_groups": 2,
    }
    config = transformers.AutoConfig.for_model(kind, vocab_size=9, initializer_range=0.3, **WIDTHS, **front)
    return saved(
        folder, transformers.AutoModelForCTC, config, tokenizer, transformers.Wav2Vec2FeatureExtractor()
    )


def image_classifier(folder, processor=None):
    config = transformers.ViTConfig(
        image_size=16, patch_size=4, initializer_range=0.2, id2label=dict(enumerate("abcde")), **WIDTHS
    )
    return saved(
        folder,
        transformers.AutoModelForImageClassification,
        config,
        processor or transformers.ViTImageProcessor(size={"height": 16, "width": 16}),
    )


def vision_language(folder, template=PICTURES):
    backend = byte_level(280)
    backend.add_special_tokens(
        ["<image>"] + [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|end|>", pad_token="<|start|>"
    )
    images = transformers.Idefics3ImageProcessor(
        size={"longest_edge": 32}, max_image_size={"longest_edge": 16}
    )
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=4, chat_template=template)
    sizes = WIDTHS | {"initializer_range": 0.3}
    text = sizes | {
        "model_type": "llama",
        "vocab_size": 290,
        "max_position_embeddings": 600,
        "eos_token_id": 1,
    }
    config = transformers.Idefics3Config(
        vision_config=sizes | {"image_size": 16, "patch_size": 4},
        text_config=text,
        image_token_id=280,
        pad_token_id=0,
    )
    return saved(folder, transformers.AutoModelForImageTextToText, config, processor)


def photo(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
