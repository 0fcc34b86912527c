"""What a file keeps of generation_config.json. transformers' generation/utils.py gives the meanings."""

from dataclasses import dataclass, field
from typing import Any

from rushlight._errors import UnsupportedError

# Settings that we lack, each with the value at which it changes no reply. `max_length` is not among them,
# since the context takes its place.
_LACKED = {
    "guidance_scale": 1,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "min_length": 0,
    "penalty_alpha": 0,
    "token_healing": False,
    "begin_suppress_tokens": [],
    "sequence_bias": [],
    "stop_strings": [],
    "constraints": None,
    "force_words_ids": None,
    "forced_bos_token_id": None,
    "exponential_decay_length_penalty": None,
    "dola_layers": None,
    "watermarking_config": None,
}
_LACKED_IN_DRAWS = {"num_beams": 1, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None}
_LACKED_IN_BEAMS = {"num_beam_groups": 1, "renormalize_logits": False}
_THEIR_TOP_K = 50


@dataclass(frozen=True)
class Generation:
    """As in rushlight/language.h."""

    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    repetition_penalty: float = 1
    max_tokens: int = 0
    min_p: float = 0
    no_repeat_ngram_size: int = 0
    banned: list[list[int]] = field(default_factory=list)
    min_tokens: int = 0
    first_token: int = -1
    last_token: int = -1
    num_beams: int = 1
    length_penalty: float = 1
    early_stopping: int = 0


def generation_of(config: Any, stops: list[int]) -> Generation:
    def setting(name: str, otherwise: Any) -> Any:
        value = getattr(config, name, None)
        return otherwise if value is None else value

    draws = setting("do_sample", False)
    lacked = _LACKED_IN_DRAWS if draws else _LACKED_IN_BEAMS if setting("num_beams", 1) > 1 else {}
    for name, idle in (_LACKED | lacked).items():
        if setting(name, idle) != idle:
            raise UnsupportedError(
                f"generation_config.json sets {name} to {getattr(config, name)!r:.80}, which is not "
                "supported; to generate without it, take it out of that file in a copy of the model's folder"
            )
    bad_words = [words for words in setting("bad_words_ids", []) if words not in ([stop] for stop in stops)]
    return Generation(
        temperature=float(setting("temperature", 1) if draws else 0),
        top_k=int(setting("top_k", _THEIR_TOP_K if draws else 0)),
        top_p=float(setting("top_p", 1)),
        repetition_penalty=float(setting("repetition_penalty", 1)),
        max_tokens=int(setting("max_new_tokens", 0)),
        min_p=float(setting("min_p", 0)),
        no_repeat_ngram_size=int(setting("no_repeat_ngram_size", 0)),
        banned=bad_words + [[token] for token in setting("suppress_tokens", [])],
        min_tokens=int(setting("min_new_tokens", 0)),
        num_beams=int(setting("num_beams", 1)),
        length_penalty=float(setting("length_penalty", 1)),
        early_stopping=-1 if (early := setting("early_stopping", False)) == "never" else int(early),
    )
