"""Small random language models, and tokenizers that are trained on the spot."""

import pydoc_data.topics
from functools import cache

import tokenizers
import torch
import transformers
from rushlight.llm._compile import compile_exported
from rushlight.llm._language import Language, describe

CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
# It has reasoning, which only the last turn keeps, and tools.
ASSISTANT = """
{%- if tools %}<|start|>system
Call any of {{ tools | map(attribute="function") | list | tojson }}<|end|>
{% endif %}
{%- for m in messages %}<|start|>{{ m.role }}
{% if m.reasoning_content and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}
{{- m.content }}
{%- for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}<|end|>
{% endfor %}
{%- if add_generation_prompt %}<|start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}
{%- endif %}"""
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Tells the weather.",
        "parameters": {
            "type": "object",
            "properties": {
                "city": {"type": "string", "maxLength": 12, "description": "Where."},
                "days": {"type": "integer", "minimum": 1, "maximum": 9, "description": "How far ahead."},
            },
            "required": ["city"],
        },
    },
}
SIZES = {
    "vocab_size": 420,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.1,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": 1,
}


def trained(tokenizer, size, special=(), **options):
    texts = [*list(pydoc_data.topics.topics.values())[:12], "naïve café, Größe; привет, мир! 你好世界 " * 50]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size, special_tokens=list(special), show_progress=False, **options
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def byte_level(size=400, **model):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(**model))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    return trained(tokenizer, size, ["<|start|>", "<|end|>"], initial_alphabet=alphabet)


@cache
def chat_tokenizer(template=CHATML):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_level(), eos_token="<|end|>", chat_template=template
    )


def saved_model(folder, kind, dtype=torch.float32, template=CHATML, **changes):
    """Returns the model in float32."""
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **SIZES | changes)
    )
    for parameter in model.parameters():
        # Norms start as ones and biases as zeros, which would hide a mistake.
        parameter.data = (parameter.data + 0.1 * torch.randn_like(parameter) * (parameter.ndim == 1)).to(
            dtype
        )
    model.save_pretrained(folder)
    chat_tokenizer(template).save_pretrained(folder)
    eager = {"attn_implementation": "eager"}
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **eager).eval()


class Bigram(torch.nn.Module):
    """Its logits are a table's row for the last token. Tokens beyond the table have its last row."""

    def __init__(self, table):
        super().__init__()
        self.register_buffer("table", table)

    def forward(self, tokens, position):
        return self.table[tokens[:, -1].clamp(max=len(self.table) - 1)]


def bigram_program(folder, tokenizer, table=None, stops=(), context=200):
    table = torch.zeros(1, tokenizer.get_vocab_size()) if table is None else table
    example = torch.zeros(1, 2, dtype=torch.int64), torch.zeros(1, dtype=torch.int64)
    shapes = {1: torch.export.Dim("count", min=1, max=16)}, None
    torch.export.save(
        torch.export.export(Bigram(table), example, dynamic_shapes=shapes), folder / "bigram.pt2"
    )
    language = Language(tokenizer.to_str(), [], list(stops), context, 16)
    return compile_exported(str(folder / "bigram.pt2"), language)


def scripted_program(folder, *pieces):
    """It answers the user with these pieces, each of which is one token, and a tool with "Done."."""
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_level(),
        eos_token="<|end|>",
        chat_template=ASSISTANT.replace(
            "{%- endif %}", "{%- if messages[-1].role == 'tool' %}<after>{% endif %}{% endif %}"
        ),
    )
    tokenizer.add_tokens([*pieces, "<after>", "Done."])
    table = torch.zeros(len(tokenizer), len(tokenizer))
    for script in (["\n", *pieces, "<|end|>"], ["<after>", "Done.", "<|end|>"]):
        chain = [tokenizer.encode(each)[0] for each in script]
        table[chain[:-1], chain[1:]] = 30
    bigram_program(folder, tokenizer.backend_tokenizer, table)
    return compile_exported(str(folder / "bigram.pt2"), describe(tokenizer, None, 2000, 16))


def tokens_of(reply):
    str(reply)
    return reply.tokens
