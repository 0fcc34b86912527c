"""Whole models that draw noise, each as one file. Given the same noise, they equal eager PyTorch."""

import diffusers
import pytest
import rushlight
import torch
import transformers
from checks import Function, assert_matches, compiled
from noise import our_noise
from torch.export import Dim

from zoo.models import redrawn


@pytest.mark.sweep
def test_vits_speaks_texts_of_any_length():
    sizes = {"hidden_size": 32, "ffn_dim": 32, "flow_size": 16, "upsample_initial_channel": 32}
    model = transformers.VitsModel(transformers.VitsConfig(num_hidden_layers=2, **sizes)).eval()
    program = compiled(model, torch.randint(38, (1, 9)), shapes=({1: Dim.DYNAMIC},))
    for seed, length in enumerate((9, 6, 30)):
        text = torch.randint(38, (1, length))
        got = rushlight.load(program, seed=seed)(text)
        with our_noise(seed):
            want = model(text)
        assert_matches([got.waveform, got.sequence_lengths], [want.waveform, want.sequence_lengths])


@pytest.mark.sweep
def test_a_diffusion_models_whole_loop():
    blocks = {
        "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
        "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
    }
    unet = diffusers.UNet2DModel(
        16, block_out_channels=(16, 32), layers_per_block=1, norm_num_groups=8, **blocks
    )
    scheduler = diffusers.DDPMScheduler()
    scheduler.set_timesteps(4)

    def sample(m, picture):
        x = picture + torch.randn_like(picture)
        for time in scheduler.timesteps:
            x = scheduler.step(m.unet(x, time).sample, time, x).prev_sample
        return x

    model, picture = Function(sample, unet=redrawn(unet)), torch.randn(1, 3, 16, 16)
    net = rushlight.load(compiled(model, picture), seed=5)
    with our_noise(5):
        assert_matches(net(picture), model(picture))
