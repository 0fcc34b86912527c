"""ExecuTorch's Ethos-U files and bare blobs give the recording driver all the memory that Vela counted on."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch
from checks import compiled
from torch import nn

DRIVER = Path(__file__).parents[2] / "build" / "develop" / "tests" / "librecording_driver.so"
X = torch.arange(3 * 12 * 12.0).sin().view(1, 3, 12, 12)
U65 = "--accelerator-config=ethos-u65-256 --system-config=Ethos_U65_High_End --config=Arm/vela.ini"


def small_cnn():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3)).eval()


def ours(target, **options):
    return compiled(small_cnn(), X, target=target, quantize="int8", calibration=[X], **options)


def run(program, folder, code="net(x)"):
    """Gives what was printed, or the error."""
    program.save(folder / "model.pte")
    if not (folder / "reply").exists():
        (folder / "reply").write_bytes(bytes(1 << 16))
    start = """import numpy, rushlight
net = rushlight.load("model.pte")
x = numpy.ones(net.inputs[0].shape, net.inputs[0].dtype)
"""
    environment = os.environ | {"LD_PRELOAD": str(DRIVER)}
    line = [sys.executable, "-c", start + code]
    result = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)
    return result.stdout + result.stderr


def vela(folder, flags):
    line = ["vela", "forward.partition-0.tosa", "--output-dir=.", "--output-format=raw", *flags.split()]
    subprocess.run(line, cwd=folder, check=True, capture_output=True)
    return np.load(folder / "forward.partition-0_vela.npz")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A file of ours for ExecuTorch's runtime, and the folder with its TOSA."""
    folder = tmp_path_factory.mktemp("written")
    return ours("ethos-u65-256", runtime="executorch", quantized_io=True, dump=folder), folder


def imported(written, folder, payload=None, flags="", named_data=None, **options):
    """That file, as if ExecuTorch had compiled its partition."""
    from executorch.exir._serialize._program import deserialize_pte_binary, serialize_pte_binary
    from executorch.exir.backend.compile_spec_schema import CompileSpec

    file = deserialize_pte_binary(bytes(written[0]))
    file.program.execution_plan[0].delegates[0].compile_specs = [CompileSpec("compile_flags", flags.encode())]
    file.program.backend_delegate_data[0].data = payload or written[0].partitions[0].payload
    file.named_data = named_data
    (folder / "theirs.pte").write_bytes(bytes(serialize_pte_binary(file)))
    return rushlight.compile(folder / "theirs.pte", **options)


def with_blocks(payload, **blocks):
    """They go where ExecuTorch puts those of the state."""
    added = b"".join(
        struct.pack("<16sI12x", name.encode(), len(content)) + content + bytes(-len(content) % 16)
        for name, content in blocks.items()
    )
    return payload.replace(b"inputs\0", added + b"inputs\0")


def test_our_file_for_executorch_keeps_the_size_of_its_fast_scratch(written, tmp_path):
    written[0].save(tmp_path / "theirs.pte")
    assert run(rushlight.compile(tmp_path / "theirs.pte"), tmp_path) == ""
    wanted = vela(written[1], f"{U65} --memory-mode=Dedicated_Sram_384KB")["scratch_fast_size"]
    assert (tmp_path / "region2").stat().st_size == wanted > 0


def test_blocks_in_named_data(written, tmp_path):
    from executorch.backends.arm.arm_vela import vela_compile
    from executorch.exir._serialize._named_data_store import NamedDataStore

    flags = f"{U65} --memory-mode=Dedicated_Sram_384KB --output-format=raw"
    tosa = (written[1] / "forward.partition-0.tosa").read_bytes()
    made = vela_compile(tosa, flags.split(), block_placements={"cmd_data": "a", "weight_data": "b"})
    store = NamedDataStore()
    for block in made.external_blocks:
        store.add_named_data(block.key, block.payload, block.alignment)
    program = imported(written, tmp_path, made.processed_bytes, flags, store.get_named_data_store_output())
    assert (
        len(made.external_blocks) == 2 and program.partitions[0].payload == written[0].partitions[0].payload
    )


@pytest.mark.sweep
def test_a_file_with_its_blocks_in_data_files(tmp_path):
    from executorch.backends.arm.ethosu import (
        EthosUCompileSpec,
        EthosUPartitioner,
        VelaExternalBlockPlacements,
    )
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
    from executorch.exir import to_edge_transform_and_lower
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    placements = VelaExternalBlockPlacements(cmd_data="commands", weight_data="weights")
    spec = EthosUCompileSpec("ethos-u65-256", external_block_placements=placements)
    spec.dump_intermediate_artifacts_to(str(tmp_path))
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config())
    prepared = prepare_pt2e(torch.export.export(small_cnn(), (X,)).module(), quantizer)
    prepared(X)
    exported = torch.export.export(convert_pt2e(prepared), (X,))
    theirs = to_edge_transform_and_lower(exported, partitioner=[EthosUPartitioner(spec)]).to_executorch()
    (tmp_path / "theirs.pte").write_bytes(theirs.buffer)
    theirs.write_tensor_data_to_file(str(tmp_path))

    assert run(rushlight.compile(tmp_path / "theirs.pte", data=list(tmp_path.glob("*.ptd"))), tmp_path) == ""
    made = np.load(tmp_path / "output" / "out_vela.npz")
    assert (tmp_path / "commands").read_bytes() == made["cmd_data"].tobytes()
    assert (tmp_path / "region0").read_bytes() == made["weight_data"].tobytes()
    assert 0 < made["scratch_fast_size"] <= (tmp_path / "region2").stat().st_size == 384 * 1024
    with pytest.raises(rushlight.InputError, match=r"is in a \.ptd file"):
        rushlight.compile(tmp_path / "theirs.pte")


@pytest.mark.parametrize(
    ("flags", "size"),
    [
        (f"{U65} --memory-mode=Dedicated_Sram_512KB", 512 * 1024),
        (f"--arena-cache-size 30000 {U65} --memory-mode=Dedicated_Sram_384KB", 30_000),
        ("--arena-cache-size=20000 --config=board.ini --memory-mode=Mine", 20_000),
    ],
)
def test_velas_flags_bound_the_fast_scratch(flags, size, written, tmp_path):
    assert run(imported(written, tmp_path, flags=flags), tmp_path) == ""
    assert (tmp_path / "region2").stat().st_size == size


@pytest.mark.parametrize("npu", ["u65-256", "u85-256"])
@pytest.mark.parametrize("mode", ["Shared_Sram", "Dedicated_Sram_384KB"])
def test_without_a_bound_only_commands_that_need_none_run(npu, mode, written, tmp_path):
    from executorch.backends.arm.arm_vela import vela_compile

    system = {"u65-256": "Ethos_U65_High_End", "u85-256": "Ethos_U85_SYS_DRAM_Mid"}[npu]
    flags = [f"--accelerator-config=ethos-{npu}", f"--system-config={system}", f"--memory-mode={mode}"]
    tosa = (written[1] / "forward.partition-0.tosa").read_bytes()
    flags += ["--config=Arm/vela.ini", "--output-format=raw"]
    payload = vela_compile(tosa, flags, intermediate_path=str(tmp_path)).processed_bytes
    said = run(imported(written, tmp_path, payload, "--config=board.ini --memory-mode=Mine"), tmp_path)
    uses_fast = np.load(tmp_path / "output" / "out_vela.npz")["scratch_fast_size"] > 0
    assert uses_fast == (mode != "Shared_Sram")
    assert "uses dedicated SRAM, and its file does not say how much" in said if uses_fast else said == ""


def test_a_bare_blob(written, tmp_path):
    (partition,) = written[0].partitions
    described = {
        side: [{"name": port.name, "dtype": "int8", "shape": list(port.shape)} for port in ports]
        for side, ports in (("inputs", partition.inputs), ("outputs", partition.outputs))
    }

    def said(payload, options=""):
        (tmp_path / "blob.bin").write_bytes(payload)
        (tmp_path / "blob.bin.json").write_text(json.dumps(described | {"target": "ethos-u65-256" + options}))
        return run(rushlight.compile(tmp_path / "blob.bin"), tmp_path)

    assert "arena_cache_size" in said(partition.payload)
    assert said(partition.payload, ",arena_cache_size=9000") == ""
    assert (tmp_path / "region2").stat().st_size == 9000
    assert "keeps state, so it cannot run bare" in said(
        with_blocks(partition.payload, persistent_size=struct.pack("<I", 48))
    )
    assert "the block 'novelty', which ExecuTorch 1.6" in said(with_blocks(partition.payload, novelty=b"1"))


@pytest.mark.parametrize("first", [None, bytes(range(48))], ids=["zeros", "given"])
def test_persistent_state_lasts_until_a_reset(first, written, tmp_path):
    blocks = {"persistent_size": struct.pack("<I", 48)} | ({"persistent_init": first} if first else {})
    payload = with_blocks(written[0].partitions[0].payload, **blocks)
    flags = f"{U65} --memory-mode=Dedicated_Sram_384KB"
    later = bytes(range(100, 148))
    (tmp_path / "reply5").write_bytes(later)
    code = """for step in range(3):
    if step == 2: net.reset()
    net(x)
    print(open("region5", "rb").read().hex())"""
    given = run(imported(written, tmp_path, payload, flags), tmp_path, code).split()
    assert given == [each.hex() for each in (first or bytes(48), later, first or bytes(48))]
    with pytest.raises(rushlight.UnsupportedError, match="keeps state cannot be written for ExecuTorch"):
        imported(written, tmp_path, payload, flags, runtime="executorch")


def test_a_first_state_of_another_size(written, tmp_path):
    blocks = {"persistent_size": struct.pack("<I", 48), "persistent_init": bytes(47)}
    with pytest.raises(rushlight.FormatError, match="48 bytes, but a first value of 47"):
        imported(written, tmp_path, with_blocks(written[0].partitions[0].payload, **blocks))


def test_ports_in_regions_of_their_own(written, tmp_path):
    from executorch.backends.arm.arm_vela import vela_compile

    flags = f"{U65} --memory-mode=Shared_Sram --output-format=raw --separate-io-regions --cop-format=COP2"
    payload = vela_compile(
        (written[1] / "forward.partition-0.tosa").read_bytes(), flags.split()
    ).processed_bytes
    reply = np.random.default_rng(0).bytes(8 * 8 * 8)
    (tmp_path / "reply4").write_bytes(reply)
    said = run(imported(written, tmp_path, payload, flags), tmp_path, "print(net(x).tobytes().hex())")
    assert said.strip() == reply.hex() and (tmp_path / "region3").read_bytes() == b"\1" * X.numel()


def test_a_driver_for_several_npus(written, tmp_path):
    written[0].save(tmp_path / "theirs.pte")
    (tmp_path / "multi_variant").touch()
    assert run(rushlight.compile(tmp_path / "theirs.pte"), tmp_path, "net(x); net(x)") == ""
    assert (tmp_path / "commands").read_bytes() in written[0].partitions[0].payload
