"""Speech, search, translation and vision: from a model's name to one file, and from that to results."""

from rushlight.tasks._compile import compile
from rushlight.tasks._results import Encoding, Entity, Label, Ranked, Segment, Transcript
from rushlight.tasks._task import Task, load

__all__ = ["Encoding", "Entity", "Label", "Ranked", "Segment", "Task", "Transcript", "compile", "load"]
