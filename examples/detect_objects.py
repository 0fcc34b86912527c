"""Finds the objects in a photograph with DETR, and draws their boxes into objects.png."""

import PIL.Image
import PIL.ImageDraw
import rushlight
import skimage.data
import transformers
from torch.export import Dim

NAME = "facebook/detr-resnet-50"
processor = transformers.AutoImageProcessor.from_pretrained(
    NAME, size={"shortest_edge": 480, "longest_edge": 800}
)
model = transformers.AutoModelForObjectDetection.from_pretrained(NAME).eval()

photo = PIL.Image.fromarray(skimage.data.coffee())
pixels = processor(photo, return_tensors="pt").pixel_values
any_size = {2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
net = rushlight.load(rushlight.compile(model, (pixels,), dynamic_shapes=(any_size,)))

result = net(pixels)
(found,) = processor.post_process_object_detection(result, 0.7, [(photo.height, photo.width)])

pen = PIL.ImageDraw.Draw(photo)
for score, label, box in zip(found["scores"], found["labels"].tolist(), found["boxes"].tolist(), strict=True):
    caption = f"{model.config.id2label[label]} ({score:.0%})"
    print(caption)
    pen.rectangle(box, outline="lime", width=3)
    pen.text((box[0] + 6, box[1] + 4), caption, fill="lime", font_size=16)
photo.save("objects.png")
