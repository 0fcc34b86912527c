"""Asks SmolVLM about a photograph: python ask_about_image.py photo.jpg"""

import sys

import rushlight

task = rushlight.tasks.load(rushlight.tasks.compile("HuggingFaceTB/SmolVLM-256M-Instruct"))

for piece in task.generate("What is in this picture?", images=[sys.argv[1]], max_tokens=60):
    print(piece, end="", flush=True)
print()
