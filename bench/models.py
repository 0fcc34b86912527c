"""The models to measure. Each takes tensors and returns one tensor."""

from collections.abc import Callable

import torch
import torchvision
from torch import nn

from bench.weights import Example, image_model, images


class LastHiddenState(nn.Module):  # type: ignore[misc]
    """Unwraps a transformers encoder's output class, which not every engine can return."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, *args: torch.Tensor) -> torch.Tensor:
        return self.encoder(*args).last_hidden_state


def pretrained(name: str, **options: object) -> nn.Module:
    import transformers  # Takes seconds, and the CNNs do without it.

    return transformers.AutoModel.from_pretrained(name, dtype=torch.float32, **options)


def minilm() -> Example:
    model = pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
    tokens = torch.randint(model.config.vocab_size, (1, 128))
    return LastHiddenState(model), (tokens, torch.ones_like(tokens))


def dinov2_small() -> Example:
    return LastHiddenState(pretrained("facebook/dinov2-small")), (images(224),)


def whisper_encoder() -> Example:
    mel_frames_of_30_seconds = torch.randn(1, 80, 3000) / 2
    return LastHiddenState(pretrained("openai/whisper-tiny").encoder), (mel_frames_of_30_seconds,)


def mlp() -> Example:
    layers = nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)
    return nn.Sequential(*layers), (torch.randn(1, 32),)


def fbnet() -> Example:
    import timm

    return image_model(timm.create_model("fbnetc_100"))


MODELS: dict[str, Callable[[], Example]] = {
    "mobilenet_v2": lambda: image_model(torchvision.models.mobilenet_v2()),
    "resnet18": lambda: image_model(torchvision.models.resnet18()),
    "resnet50": lambda: image_model(torchvision.models.resnet50()),
    "mobilenet_v3_small": lambda: image_model(torchvision.models.mobilenet_v3_small()),
    "efficientnet_b0": lambda: image_model(torchvision.models.efficientnet_b0()),
    "minilm": minilm,
    "dinov2_small": dinov2_small,
    "whisper_encoder": whisper_encoder,
    "mlp": mlp,
    "squeezenet": lambda: image_model(torchvision.models.squeezenet1_1()),
    "regnet": lambda: image_model(torchvision.models.regnet_y_400mf()),
    "fbnet": fbnet,
    # No size or threshold in the compiler or the kernels is tuned on these three.
    "convnext_tiny": lambda: image_model(torchvision.models.convnext_tiny()),
    "densenet121": lambda: image_model(torchvision.models.densenet121()),
    "googlenet": lambda: image_model(torchvision.models.googlenet(aux_logits=False, init_weights=True)),
}
