"""Embeds sentences with MiniLM, and finds the one closest to a question."""

import rushlight

task = rushlight.tasks.load(rushlight.tasks.compile("sentence-transformers/all-MiniLM-L6-v2"))

sentences = [
    "The train to Lyon leaves at noon.",
    "Knead the dough, let it rise, and put it in a hot oven for half an hour.",
    "Owls hunt at night.",
]
similarities = task.embed(sentences) @ task.embed("How do I bake bread?")
print(sentences[similarities.argmax()])
