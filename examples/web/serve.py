"""Compiles two models for the page beside this file, and serves it. `make web` builds the package first."""

import functools
import http.server
import json
import shutil
from pathlib import Path

import rushlight
import timm
import torch

HERE = Path(__file__).parent
SITE = HERE.parents[1] / "build/site"


class Classifier(torch.nn.Module):  # type: ignore[misc]
    """Takes the RGBA bytes of a canvas, so the page needs no arithmetic."""

    def __init__(self) -> None:
        super().__init__()
        self.net = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
        self.mean, self.std = (torch.tensor(self.net.pretrained_cfg[name]) for name in ("mean", "std"))

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        image = (pixels[..., :3] / 255 - self.mean) / self.std
        return tuple(self.net(image.permute(2, 0, 1)[None])[0].softmax(0).topk(3))


class Isolating(http.server.SimpleHTTPRequestHandler):
    def end_headers(self) -> None:
        # With these two, a page may use threads.
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()


def make_site(site: Path) -> None:
    shutil.copytree(HERE, site, dirs_exist_ok=True)
    shutil.copytree(HERE.parents[1] / "build/web/package", site / "rushlight", dirs_exist_ok=True)
    (site / "labels.json").write_text(json.dumps(timm.data.ImageNetInfo().label_descriptions()))
    if not (site / "classifier.pte").exists():
        pixels = torch.randint(256, (224, 224, 4), dtype=torch.uint8)
        rushlight.compile(Classifier().eval(), (pixels,)).save(site / "classifier.pte")
    if not (site / "chat.pte").exists():
        rushlight.llm.compile("HuggingFaceTB/SmolLM2-135M-Instruct").save(site / "chat.pte")


if __name__ == "__main__":
    make_site(SITE)
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Isolating, directory=SITE)
    ) as server:
        print(f"Open http://127.0.0.1:{server.server_port}/", flush=True)
        server.serve_forever()
