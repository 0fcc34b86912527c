"""Real photographs, as an image model takes them."""

import skimage.data
import timm
from PIL import Image


def views_of(names, model):
    """Each photograph whole, and its corners."""
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    views = []
    for name in names:
        photo = Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
        width, height = (side * 2 // 3 for side in photo.size)
        corners = [(x, y) for x in (0, photo.width - width) for y in (0, photo.height - height)]
        views += [photo, *(photo.crop((x, y, x + width, y + height)) for x, y in corners)]
    return [(prepare(view)[None],) for view in views]
