"""Finds the people, places and organisations in a text."""

import rushlight

task = rushlight.tasks.load(rushlight.tasks.compile("dslim/bert-base-NER"))

for entity in task.classify("Marie Curie left Warsaw to study at the Sorbonne."):
    print(entity.label, entity.text)
