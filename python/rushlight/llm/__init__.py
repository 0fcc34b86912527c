"""Language models: from a name on the Hugging Face hub to one file, and from that file to text."""

from rushlight.llm._compile import compile
from rushlight.llm._generate import Chat, LanguageModel, Reply, Speed, load

__all__ = ["Chat", "LanguageModel", "Reply", "Speed", "compile", "load"]
