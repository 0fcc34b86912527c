"""Which entries of PyTorch's operator database count, and why the others do not."""

from fnmatch import fnmatchcase

from torch.testing._internal.common_methods_invocations import op_db

# Shell patterns over the entries' full names.
LEFT_OUT = {
    "random": """
        bernoulli cauchy exponential geometric log_normal multinomial normal normal.* uniform
        rand_like randint randint_like randn randn_like
        nn.functional.dropout* nn.functional.alpha_dropout nn.functional.feature_alpha_dropout.with_train
        nn.functional.fractional_max_pool?d nn.functional.rrelu
    """,
    "training only": """
        *_backward _softmax_backward_data _batch_norm_with_update nn.functional.max_unpool?d.grad
        nn.functional.linear_cross_entropy.chunked*
    """,
    "sparse": "sparse.* to_sparse",
    "complex inputs only": "imag istft view_as_real nn.functional.silu.complex",
    "matrix decompositions, and what is computed through them": """
        cholesky_* geqrf logdet lu lu_* norm.nuc ormqr pca_lowrank pinverse svd svd_lowrank triangular_solve
        linalg.cholesky* linalg.cond linalg.det linalg.eig* linalg.householder_product linalg.inv*
        linalg.ldl_* linalg.lstsq* linalg.lu* linalg.matrix_rank* linalg.matrix_sqrth linalg.pinv*
        linalg.polar linalg.qr linalg.slogdet linalg.solve* linalg.svd* linalg.tensorinv linalg.tensorsolve
    """,
    "results hold uninitialised memory": "empty empty_* new_empty* resize_ resize_as_",
    "GPU or 8-bit floats only": """
        jiterator_* bmm.triton_optimized nn.functional.batch_norm.without_cudnn torch._scaled_mm*
        torch.ops.aten._efficient_attention_forward torch.ops.aten._flash_attention_forward
    """,
}

_PATTERNS = " ".join(LEFT_OUT.values()).split()

OPERATORS = {
    op.full_name: op for op in op_db if not any(fnmatchcase(op.full_name, pattern) for pattern in _PATTERNS)
}
