"""Says what a photograph shows, with ViT: python label_image.py photo.jpg"""

import sys

import rushlight

task = rushlight.tasks.load(rushlight.tasks.compile("google/vit-base-patch16-224"))

for label, score in task.classify(sys.argv[1])[:3]:
    print(f"{score:4.0%}  {label}")
