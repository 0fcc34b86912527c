"""Translates a sentence with T5, by beam search."""

import rushlight

task = rushlight.tasks.load(rushlight.tasks.compile("google/flan-t5-small"))

print(task.generate("translate English to German: The house is wonderful.", num_beams=4))
