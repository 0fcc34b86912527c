import pytest
import rushlight
import torch
from checks import compiled
from rushlight import Quantization
from torch import nn


def cosine(got, want):
    return float(torch.cosine_similarity(got.flatten(), want.detach().flatten(), 0))


def with_an_outlier():
    """One channel between layers 4 and 5 is a thousand times the rest, and counts for no more."""
    model = nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(8))).eval().requires_grad_(False)
    model[4].weight[0] *= 1000
    model[5].weight[:, 0] /= 1000
    return model


@pytest.mark.parametrize("target", ["cpu", "tosa:TOSA-1.0+INT"])
def test_it_widens_only_what_harms_and_the_overrides_give_the_same_file(target):
    model, samples = with_an_outlier(), [(torch.randn(16, 32),) for _ in range(4)]
    (x,) = samples[0]
    plain, mixed = (
        compiled(model, x, target=target, quantize=Quantization(least_cosine=least), calibration=given)
        for least, given in [(None, samples), (0.99, iter(samples))]
    )
    assert cosine(rushlight.load(plain)(x), model(x)) < 0.9
    assert cosine(rushlight.load(mixed)(x), model(x)) > 0.99
    assert "5" in mixed.overrides and set(mixed.overrides) <= {"4", "5"}
    assert "--override '5'" in mixed.report
    pinned = compiled(
        model, x, target=target, quantize=Quantization(overrides=mixed.overrides), calibration=samples
    )
    assert bytes(pinned) == bytes(mixed)


def test_a_choice_that_only_just_passes_is_not_taken():
    model, x = with_an_outlier(), torch.randn(16, 32)

    def error_when_allowed(error):
        program = compiled(model, x, quantize=Quantization(least_cosine=1 - error), calibration=[(x,)])
        return 1 - cosine(rushlight.load(program)(x), model(x))

    allowed = 1.1 * error_when_allowed(0.01)
    assert error_when_allowed(allowed) <= 0.8 * allowed


def test_nothing_is_widened_without_need_and_the_users_overrides_stand():
    model, x = with_an_outlier(), torch.randn(16, 32)
    assert (
        compiled(model[:4], x, quantize=Quantization(least_cosine=0.99), calibration=[(x,)]).overrides == {}
    )
    for quantization, samples, message in [
        (Quantization(least_cosine=0.99, overrides={"5": "int8"}), [(x,)], "the cosine is only"),
        (Quantization(least_cosine=99), [(x,)], "between 0 and 1"),
        (Quantization("da8w4", least_cosine=0.99), None, "needs calibration samples"),
    ]:
        with pytest.raises(rushlight.InputError, match=message):
            compiled(model, x, quantize=quantization, calibration=samples)
    with pytest.raises(rushlight.InputError, match="needs an output of floats"):
        compiled(lambda x: x.exp().argmax(), x, quantize=Quantization(least_cosine=0.99), calibration=[(x,)])
