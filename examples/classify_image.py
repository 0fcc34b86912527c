"""Compiles a trained ResNet-18, and classifies a photograph with it."""

import statistics
import tempfile
import time
import timeit
from pathlib import Path

import PIL.Image
import rushlight
import skimage.data
import timm

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
image = prepare(PIL.Image.fromarray(skimage.data.chelsea()))[None]

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "resnet18.pte"
    start = time.perf_counter()
    rushlight.compile(model, (image,)).save(path)
    print(f"exported and compiled in {time.perf_counter() - start:.1f} s")
    net = rushlight.load(path)

logits = net(image)
probability, label = logits.softmax(1).max(1)
seconds = statistics.median(timeit.repeat(lambda: net(image), number=1, repeat=20))
print(f"label: {timm.data.ImageNetInfo().index_to_description(label.item())} ({probability.item():.0%})")
print(f"latency: {1000 * seconds:.1f} ms on {net.threads} threads with {net.isa}")
