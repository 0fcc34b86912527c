import json

import numpy as np
import pytest
import rushlight
import torch
from checks import Function, assert_matches, compiled, decibels
from torch import nn


def small_cnn():
    def block(taken, given):
        norm = nn.BatchNorm2d(given)
        norm.running_mean.normal_(std=0.1), norm.running_var.uniform_(0.05, 0.2)
        return nn.Sequential(nn.Conv2d(taken, given, 3, padding=1), norm, nn.ReLU())

    head = nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(block(3, 16), block(16, 16), block(16, 16), block(16, 16), *head).eval()


def images(count=4):
    return [(torch.randn(2, 3, 8, 8),) for _ in range(count)]


@pytest.mark.parametrize("target", ["cpu", "tosa:TOSA-1.0+INT"])
def test_it_names_the_layer_whose_scale_was_spoiled(target, tmp_path):
    model, samples, path = small_cnn(), images(), tmp_path / "statistics.json"
    options = {"target": target, "quantize": "int8", "intermediates": target != "cpu"}
    sound = compiled(model, *samples[0], calibration=samples, **options)
    assert rushlight.compare(sound, model, samples)["first_diverging"] is None

    sound.save_statistics(path)
    statistics = json.loads(path.read_text())
    ranges = statistics["methods"]["forward"]["relu_2"]
    ranges["range_8_bits"][1] *= 200
    path.write_text(json.dumps(statistics))
    report = rushlight.compare(compiled(model, *samples[0], calibration=path, **options), model, samples)
    assert report["first_diverging"] == report["steepest_drop"]
    assert report["first_diverging"]["module"] == "2.2"
    assert "first below 20 dB: relu_2 (aten.relu.default) in 2.2" in str(report)


def test_its_figures_and_values_are_those_of_eager_pytorch(tmp_path):
    model, (x,) = small_cnn(), images(1)[0]
    program = compiled(model, x, quantize="int8", calibration=[(x,)], quantized_io=True)
    report = rushlight.compare(program, model, (x,), values=tmp_path / "values.npz")
    got = program.outputs[0].dequantize(rushlight.load(program)(program.inputs[0].quantize(x)))
    assert report["outputs"][0]["snr_db"] == pytest.approx(decibels(got, model(x)), abs=0.01)
    assert report["outputs"][0]["largest_error"] == pytest.approx(
        (got - model(x)).abs().max().item(), rel=1e-3
    )
    values, layers = np.load(tmp_path / "values.npz"), {layer["name"]: layer for layer in report["layers"]}
    for count, name in enumerate(["relu", "relu_1", "relu_2", "relu_3"], 1):
        assert_matches(values[f"reference/{name}"], model[:count](x))
        assert layers[name]["snr_db"] == pytest.approx(decibels(values[name], model[:count](x)), abs=0.01)


def test_a_program_that_torchao_quantized():
    from their_files import in_int8

    model, (x,) = small_cnn(), images(1)[0]
    report = rushlight.compare(rushlight.compile(in_int8(model, (x,)), intermediates=True), model, (x,))
    assert len(report["layers"]) >= 6 and min(layer["snr_db"] for layer in report["layers"]) > 20


def test_a_partition_hides_its_inside_unless_asked():
    model, samples = small_cnn(), images(1)
    report = rushlight.compare(compiled(model, *samples[0], target="tosa:TOSA-1.0+FP"), model, samples)
    assert "inside partitions were not seen" in str(report)
    assert report["outputs"][0]["snr_db"] > 100


def test_accuracy_and_metrics(tmp_path, command):
    model, samples = small_cnn(), images(20)
    scores = torch.cat([model(*sample) for sample in samples]).detach()
    labels = scores.argsort(descending=True)[torch.arange(40), torch.arange(40) % 8]
    program = compiled(model, *samples[0], quantize="a8w4", calibration=samples)
    ours = torch.cat([rushlight.load(program)(*sample) for sample in samples])
    metrics = rushlight.compare(program, model, iter(samples), labels=labels.split(2))["metrics"]
    assert (metrics["top-1"]["reference"], metrics["top-5"]["reference"]) == (1 / 8, 5 / 8)
    assert metrics["top-1"]["program"] == pytest.approx((ours.argmax(1) == labels).float().mean())

    def loss(results, labels):
        return nn.functional.cross_entropy(torch.tensor(np.concatenate(results)), labels).item()

    assert rushlight.compare(program, model, samples, labels=labels, metric=loss)["metrics"] == {
        "loss": pytest.approx(
            {"program": loss([ours], labels), "reference": loss([scores], labels)}, rel=1e-4
        )
    }

    program.save(tmp_path / "model.pte")
    torch.export.save(torch.export.export(model, samples[0]), tmp_path / "model.pt2")
    np.save(tmp_path / "x.npy", torch.cat([x for (x,) in samples]))
    for name, classes in {
        "labels": labels,
        "few": labels[1:],
        "high": labels + 10,
        "real": labels / 1,
    }.items():
        np.save(tmp_path / name, classes)
    line = "compare model.pte model.pt2 x.npy --json --labels"
    assert json.loads(command(f"{line} labels.npy"))["metrics"] == metrics
    assert "39 labels, but the samples give 40 rows" in command(f"{line} few.npy", 1)
    assert "the model has 10 classes" in command(f"{line} high.npy", 1)
    assert "the labels are float32" in command(f"{line} real.npy", 1)


def test_state_loops_and_what_is_not_finite():
    def looping(x):
        return torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y.sin()), (torch.tensor(0), x))[1]

    x = torch.randn(5)
    same = rushlight.compare(compiled(looping, x), compiled(looping, x, intermediates=True), (x,))
    assert same["first_diverging"] is None and "sin" in {layer["name"] for layer in same["layers"]}
    report = rushlight.compare(
        compiled(lambda x: (x - 9).sqrt(), x), compiled(lambda x: (x + 9).sqrt(), x), (x,)
    )
    assert report["first_diverging"]["name"] == "sqrt" and report["outputs"][0]["snr_db"] < 0


def test_inputs_go_by_name():
    class Difference(nn.Module):
        def forward(self, x, y):
            return x - 2 * y

    x, y = torch.randn(2, 5)
    report = rushlight.compare(compiled(Difference(), x, y), Difference(), [{"y": y, "x": x}])
    assert report["outputs"][0]["largest_error"] == 0


def test_the_blame_goes_past_fusion_branches_and_later_results():
    def ranking(m, x):
        y = m.spoiled(m.sound(x).relu()).relu()
        return torch.cond(x.sum() > -99, lambda y: m.sound(y).sin(), torch.cos, (y,)).topk(3)

    x = torch.randn(4, 8)
    model = Function(ranking, sound=nn.Linear(8, 8), spoiled=nn.Linear(8, 8)).requires_grad_(False)
    reference = compiled(model, x, intermediates=True)
    model.spoiled.weight *= 3
    report = rushlight.compare(compiled(model, x), reference, (x,))
    assert report["first_diverging"]["covers"] == ["spoiled"] and "it also covers spoiled" in str(report)
    assert report["steepest_drop"] == report["first_diverging"]
    later = report["layers"][report["layers"].index(report["first_diverging"]) + 1 :]
    assert {"sin", "topk:1"} <= {layer["name"] for layer in later}


def test_no_input_is_overwritten(tmp_path):
    x, path = torch.randn(3), tmp_path / "model.pte"
    compiled(torch.sin, x).save(path)
    for use in (
        rushlight.inspect,
        rushlight.profile,
        lambda *given, html: rushlight.compare(*given, path, (x,), html=html),
    ):
        with pytest.raises(rushlight.InputError, match="is also an input"):
            use(path, html=path)


def test_refusals():
    x = torch.randn(3)
    one, two = compiled(lambda x: x + 1, x), compiled(lambda x, y: x + y, x, x)
    for reference, inputs, message in [
        (two, (x, x), "the program has 1 inputs and 1 outputs, but the reference has 2"),
        (compiled(lambda x: x + 1, x[:2]), (x,), "the program takes it, but the reference"),
        (one, [], "holds no samples"),
        (one, x, "must be a path or an iterable"),
        (one, (x.double(),), "comparison sample 1: input 'args_0' is float64"),
    ]:
        with pytest.raises(rushlight.InputError, match=message):
            rushlight.compare(one, reference, inputs)
