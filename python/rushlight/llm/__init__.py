"""Language models: from a name on the Hugging Face hub to one file, and from that file to text."""

from rushlight.llm._adapter import Adapter, compile_adapter
from rushlight.llm._compile import compile
from rushlight.llm._generate import Chat, LanguageModel, load
from rushlight.llm._reply import Logprob, Reply, Speed

__all__ = [
    "Adapter",
    "Chat",
    "LanguageModel",
    "Logprob",
    "Reply",
    "Speed",
    "compile",
    "compile_adapter",
    "load",
]
