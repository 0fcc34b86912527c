"""Which entries of PyTorch's operator database count, and why the others do not."""

from fnmatch import fnmatchcase

from torch.testing._internal.common_methods_invocations import op_db

# Shell patterns over the entries' full names.
COUNTED_APART = {
    "random": """
        bernoulli cauchy exponential geometric log_normal multinomial normal normal.* uniform
        rand_like randint randint_like randn randn_like
        nn.functional.dropout* nn.functional.alpha_dropout nn.functional.feature_alpha_dropout.with_train
        nn.functional.fractional_max_pool?d nn.functional.rrelu
    """,
    "decompositions": """
        cholesky_* geqrf logdet lu lu_* norm.nuc ormqr pinverse svd triangular_solve
        linalg.cholesky* linalg.cond linalg.det linalg.eig* linalg.householder_product linalg.inv*
        linalg.ldl_* linalg.lstsq* linalg.lu* linalg.matrix_rank* linalg.matrix_sqrth linalg.pinv*
        linalg.polar linalg.qr linalg.slogdet linalg.solve* linalg.svd* linalg.tensorinv linalg.tensorsolve
    """,
}
LEFT_OUT = {
    "random, with signs that PyTorch leaves open": "pca_lowrank svd_lowrank",
    "training only": """
        *_backward _softmax_backward_data _batch_norm_with_update nn.functional.max_unpool?d.grad
        nn.functional.linear_cross_entropy.chunked*
    """,
    "sparse": "sparse.* to_sparse",
    "complex inputs only": "imag istft view_as_real nn.functional.silu.complex",
    "results hold uninitialised memory": "empty empty_* new_empty* resize_ resize_as_",
    "GPU or 8-bit floats only": """
        jiterator_* bmm.triton_optimized nn.functional.batch_norm.without_cudnn torch._scaled_mm*
        torch.ops.aten._efficient_attention_forward torch.ops.aten._flash_attention_forward
    """,
}


def _heading(name, table):
    return next((key for key, text in table.items() if any(fnmatchcase(name, x) for x in text.split())), None)


def group_of(name):
    return _heading(name, COUNTED_APART) or "operators"


OPERATORS = {op.full_name: op for op in op_db if not _heading(op.full_name, LEFT_OUT)}
