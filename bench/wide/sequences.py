"""Models of sound and text."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import nn

from bench.models import LastHiddenState
from bench.weights import Example, signal, with_statistics
from bench.wide.layers import Net, conv_norm, residual


def hifigan() -> Example:
    """A vocoder of the second size, for two seconds of speech."""
    config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=128, initializer_range=0.05)
    return transformers.SpeechT5HifiGan(config), (torch.randn(1, 128, 80),)


def wav2vec2() -> Example:
    """The distilled form, for three seconds."""
    net = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(num_hidden_layers=2))
    return LastHiddenState(net), (torch.randn(1, 48_000),)


def conformer() -> Example:
    width = 144

    def feed_forward() -> nn.Module:
        layers = nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width)
        return nn.Sequential(nn.LayerNorm(width), *layers)

    def body(m: nn.Module, x: torch.Tensor) -> torch.Tensor:
        x = x + m.first(x) / 2
        y = m.attention_norm(x)
        x = x + m.attention(y, y, y, need_weights=False)[0]
        x = x + m.conv(m.conv_norm(x).transpose(1, 2)).transpose(1, 2)
        return m.norm(x + m.second(x) / 2)

    def block() -> nn.Module:
        depthwise = conv_norm(width, width, 31, axes=1, then=nn.SiLU, groups=width)
        conv = nn.Conv1d(width, 2 * width, 1), nn.GLU(1), depthwise, nn.Conv1d(width, width, 1)
        norms = {name: nn.LayerNorm(width) for name in ("attention_norm", "conv_norm", "norm")}
        attention = nn.MultiheadAttention(width, 4, batch_first=True)
        parts = {"first": feed_forward(), "second": feed_forward(), "conv": nn.Sequential(*conv)}
        return Net(body, attention=attention, **norms, **parts)

    net = Net(
        lambda m, x: m.blocks(m.project(m.shrink(x).transpose(1, 2).flatten(2))).log_softmax(-1),
        shrink=nn.Sequential(nn.Conv2d(1, width, 3, 2), nn.ReLU(), nn.Conv2d(width, width, 3, 2), nn.ReLU()),
        project=nn.Linear(19 * width, width),
        blocks=nn.Sequential(*(block() for _ in range(8)), nn.Linear(width, 128)),
    )
    return with_statistics(net, 1, 1, 500, 80)


def conv_tasnet() -> Example:
    """Separates two voices in a second of sound."""

    def block(dilation: int) -> nn.Module:
        depthwise = nn.Conv1d(256, 256, 3, padding=dilation, dilation=dilation, groups=256)
        widen = nn.Conv1d(64, 256, 1), nn.PReLU(), nn.GroupNorm(1, 256)
        return residual(*widen, depthwise, nn.PReLU(), nn.GroupNorm(1, 256), nn.Conv1d(256, 64, 1))

    def body(m: nn.Module, x: torch.Tensor) -> torch.Tensor:
        coded = m.encode(x).relu()
        return m.decode(m.masks(coded).sigmoid().view(2, 256, -1) * coded)

    blocks = [block(2**i) for _ in range(2) for i in range(7)]
    masks = nn.GroupNorm(1, 256), nn.Conv1d(256, 64, 1), *blocks, nn.PReLU(), nn.Conv1d(64, 512, 1)
    encode, decode = nn.Conv1d(1, 256, 16, 8, bias=False), nn.ConvTranspose1d(256, 1, 16, 8, bias=False)
    return Net(body, encode=encode, masks=nn.Sequential(*masks), decode=decode), (signal(1, 1, 8000),)


def keyword_ds_cnn() -> Example:
    stem = nn.Conv2d(1, 64, (10, 4), 2, (5, 1)), nn.BatchNorm2d(64), nn.ReLU()
    blocks = [layer for _ in range(4) for layer in (conv_norm(64, 64, groups=64), conv_norm(64, 64, 1))]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 12)
    return with_statistics(nn.Sequential(*stem, *blocks, *head), 1, 1, 49, 10)


def keyword_temporal() -> Example:
    """A residual network along time, with the frequencies as channels."""

    def block(inputs: int, outputs: int) -> nn.Module:
        first = conv_norm(inputs, outputs, 9, axes=1, stride=2)
        branch = nn.Sequential(first, conv_norm(outputs, outputs, 9, axes=1, then=nn.Identity))
        skip = conv_norm(inputs, outputs, 1, axes=1, stride=2)
        return Net(lambda m, x: (m.branch(x) + m.skip(x)).relu(), branch=branch, skip=skip)

    blocks = [block(a, b) for a, b in pairwise([24, 36, 48, 72])]
    head = nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(72, 12)
    return with_statistics(nn.Sequential(nn.Conv1d(40, 24, 3, 1, 1), *blocks, *head), 1, 40, 101)


def lstm_tagger() -> Example:
    net = Net(
        lambda m, tokens: m.head(m.lstm(m.embed(tokens))[0]),
        embed=nn.Embedding(10_000, 128),
        lstm=nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True),
        head=nn.Linear(512, 17),
    )
    return net, (torch.randint(10_000, (1, 64)),)


def gru_frame() -> Example:
    """One frame of a noise suppressor. It returns the gains and the next state."""

    def body(m: nn.Module, frame: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        y, state = m.gru(m.first(frame).relu(), state)
        return torch.cat([m.gains(y).sigmoid().flatten(), state.flatten()])

    net = Net(body, first=nn.Linear(161, 256), gru=nn.GRU(256, 256, 2), gains=nn.Linear(256, 161))
    return net, (torch.randn(1, 1, 161), torch.randn(2, 1, 256).tanh())


def crnn() -> Example:
    """Reads a line of text."""
    layers = []
    for (a, b), pool in zip(pairwise([1, 32, 64, 128, 256]), (2, 2, (2, 1), (4, 1)), strict=True):
        layers += [conv_norm(a, b), nn.MaxPool2d(pool)]
    net = Net(
        lambda m, x: m.head(m.gru(m.look(x).squeeze(2).permute(2, 0, 1))[0]).log_softmax(-1),
        look=nn.Sequential(*layers),
        gru=nn.GRU(256, 128, 2, bidirectional=True),
        head=nn.Linear(256, 96),
    )
    return with_statistics(net, 1, 1, 32, 256)


def text_encoder(net: Any, tokens: int, batch: int = 1) -> Example:
    """The last eighth of each text is padding."""
    mask = (torch.arange(tokens) < tokens - tokens // 8).long().repeat(batch, 1)
    return LastHiddenState(net), (torch.randint(1000, (batch, tokens)), mask)


def bert(tokens: int, batch: int = 1, width: int = 256, layers: int = 4) -> Example:
    config = transformers.BertConfig(
        vocab_size=8000,
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        intermediate_size=4 * width,
    )
    return text_encoder(transformers.BertModel(config, add_pooling_layer=False), tokens, batch)


def deberta() -> Example:
    config = transformers.DebertaV2Config(
        vocab_size=8000,
        hidden_size=384,
        num_hidden_layers=4,
        num_attention_heads=6,
        intermediate_size=1536,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        position_biased_input=False,
    )
    return text_encoder(transformers.DebertaV2Model(config), 128)


MODELS: dict[str, Callable[[], Example]] = {
    "hifigan": hifigan,
    "wav2vec2": wav2vec2,
    "conformer": conformer,
    "conv_tasnet": conv_tasnet,
    "keyword_ds_cnn": keyword_ds_cnn,
    "keyword_temporal": keyword_temporal,
    "lstm_tagger": lstm_tagger,
    "gru_frame": gru_frame,
    "crnn": crnn,
    "bert_8": lambda: bert(8, width=384, layers=6),
    "distilbert_64": lambda: text_encoder(
        transformers.DistilBertModel(transformers.DistilBertConfig(vocab_size=8000)), 64
    ),
    "deberta_128": deberta,
    "t5_256": lambda: text_encoder(transformers.T5EncoderModel(transformers.T5Config(vocab_size=8000)), 256),
    "bert_512": lambda: bert(512),
    "bert_batch8": lambda: bert(32, batch=8),
    "bert_varying": lambda: bert(96),
}
