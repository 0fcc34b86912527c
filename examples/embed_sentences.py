"""Embeds sentences of any number and length with MiniLM, and finds the one closest to a question."""

import numpy as np
import rushlight
import torch
import transformers

NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
model = transformers.AutoModel.from_pretrained(NAME).eval()

example = dict(tokenizer(["One example,", "and a longer one."], padding=True, return_tensors="pt"))
sizes = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("length", max=256)}
net = rushlight.load(rushlight.compile(model, kwargs=example, dynamic_shapes=dict.fromkeys(example, sizes)))

sentences = [
    "How do I bake bread?",
    "The train to Lyon leaves at noon.",
    "Knead the dough, let it rise, and put it in a hot oven for half an hour.",
    "Owls hunt at night.",
]
tokens = tokenizer(sentences, padding=True, return_tensors="np")
sums = (net(**tokens)["last_hidden_state"] * tokens["attention_mask"][..., None]).sum(1)
embeddings = sums / np.linalg.norm(sums, axis=1, keepdims=True)
print(sentences[0])
for similarity, sentence in sorted(
    zip(embeddings[1:] @ embeddings[0], sentences[1:], strict=True), reverse=True
):
    print(f"{similarity:5.2f}  {sentence}")
