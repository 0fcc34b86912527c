"""Sorts passages by how well they answer a question, with a model that reads each beside the question."""

import rushlight

task = rushlight.tasks.load(rushlight.tasks.compile("cross-encoder/ms-marco-MiniLM-L6-v2"))

passages = ["Berlin is known for its museums.", "About 3.7 million people live in Berlin."]
for passage in task.rank("How large is the population of Berlin?", passages):
    print(f"{passage.score:6.2f}  {passage.text}")
