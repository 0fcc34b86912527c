"""Writes and runs files with ExecuTorch itself."""

import torch


def lowered(programs, xnnpack=False, constant_methods=None, **backend_options):
    from executorch import exir
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    edge = exir.to_edge_transform_and_lower(
        programs,
        partitioner=[XnnpackPartitioner()] if xnnpack else None,
        constant_methods=constant_methods,
        compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
    )
    return edge.to_executorch(exir.ExecutorchBackendConfig(**backend_options))


def their_method(content, name="forward"):
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(content)
    method = program.load_method(name)
    # The method does not keep its program alive.
    return lambda *args, _=program: [y.clone() if torch.is_tensor(y) else y for y in method.execute(args)]


def flat(tree):
    return torch.utils._pytree.tree_leaves(tree)


def in_int8(module, args, **options):
    """As ExecuTorch's XNNPACK quantizer has it."""
    from simulation import xnnpack_quantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    prepared = prepare_pt2e(torch.export.export(module, args).module(), xnnpack_quantizer(**options))
    prepared(*args)
    return torch.export.export(convert_pt2e(prepared), args)
