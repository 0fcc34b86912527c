"""Finds the paragraphs of a folder's documents that answer a question: search_folder.py FOLDER QUESTION"""

import sys
from pathlib import Path

import rushlight

task = rushlight.tasks.load(rushlight.tasks.compile("sentence-transformers/all-MiniLM-L6-v2"))

# A model reads only the start of a long text, so each paragraph gets a vector of its own.
paths = sorted(path for path in Path(sys.argv[1]).rglob("*") if path.suffix.lower() in (".md", ".txt"))
found = [(path, part) for path in paths for part in path.read_text("utf-8-sig").split("\n\n") if part.strip()]
similarities = task.embed(part for _, part in found) @ task.embed(sys.argv[2])
for at in similarities.argsort()[::-1][:3]:
    print(f"{found[at][0].name} ({similarities[at]:.2f})\n{found[at][1]}\n")
