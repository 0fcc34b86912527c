"""Linear algebra on matrices of random shapes, against PyTorch in float64."""

import random

import pytest
import rushlight
import torch
from checks import Function, assert_matches, check, compiled
from torch import linalg, randn
from torch.export import Dim


def definite(a):
    return a @ a.mT + torch.eye(a.shape[-2], dtype=a.dtype)


def rebuilt_svd(a, is_full):
    u, s, vh = linalg.svd(a, is_full)
    count = s.shape[-1]
    return s, (u[..., :count] * s[..., None, :]) @ vh[..., :count, :], u.mT @ u, vh @ vh.mT


def rebuilt_eigh(a, half):
    values, vectors = linalg.eigh(a, half)
    return values, (vectors * values[..., None, :]) @ vectors.mT, vectors.mT @ vectors


def of_square(a, b):
    return (
        linalg.inv(a),
        linalg.solve(a, b),
        linalg.solve(a, b.mT, left=False),
        linalg.solve(a, b[..., 0]),
        linalg.solve_triangular(a + 4 * a.sign(), b, upper=True),
        linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True),
        linalg.lu_solve(*linalg.lu_factor(a), b, adjoint=True),
        linalg.det(a),
        *linalg.slogdet(a),
        linalg.cholesky(definite(a), upper=True),
        torch.cholesky_solve(b, linalg.cholesky(definite(a))),
        linalg.matrix_exp(3 * a),
        linalg.matrix_power(a, -3),
        *rebuilt_eigh(a, "L"),
        *rebuilt_eigh(a, "U"),
    )


def of_any(a, b):
    return (
        *linalg.qr(a),
        *linalg.qr(a, "complete"),
        *linalg.lu(a),
        *rebuilt_svd(a, False),
        *rebuilt_svd(a, True),
        linalg.pinv(a),
        linalg.matrix_rank(a),
        linalg.lstsq(a, b).solution,
        linalg.matrix_norm(a, "nuc"),
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("body", [of_square, of_any])
def test_random_shapes(body, seed):
    draw = random.Random(seed)
    batch, rows = [draw.randint(2, 3) for _ in range(seed % 3)], draw.choice([1, 2, 5, 13])
    columns = rows if body is of_square else draw.choice([1, 3, 9])
    a, b = (randn(*batch, rows, count, dtype=torch.float64) for count in (columns, 4))
    check(body, a, b, tolerance=1e-9)


def test_matrices_that_lack_rank_or_are_huge_or_tiny():
    def body(a):
        return *rebuilt_svd(a, True), *rebuilt_eigh(a[:4], "L"), linalg.pinv(a), linalg.matrix_rank(a)

    thin = randn(6, 2) @ randn(2, 4)
    others = thin, torch.zeros(6, 4), torch.ones(6, 4), torch.eye(6, 4), 1e30 * thin, 1e-30 * thin
    check(body, randn(6, 4), then=[(each,) for each in others])


def test_sizes_may_vary():
    def body(a):
        return linalg.inv(definite(a)), linalg.svdvals(a), linalg.pinv(a), linalg.qr(a).R

    shapes = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}]
    check(body, randn(3, 5, 4), shapes=shapes, then=[(randn(2, 9, 4),), (randn(7, 5, 4),)], tolerance=1e-4)


def test_vectors_may_point_either_way():
    a = definite(randn(3, 5, 5))
    for function in (linalg.eigh, linalg.svd):
        got = rushlight.load(compiled(lambda a, f=function: tuple(f(a)), a))(a)
        assert_matches([each.abs() for each in got], [each.abs() for each in function(a)])


def test_a_result_that_depends_on_their_signs_is_refused():
    def project(a, is_fixed):
        vectors = linalg.eigh(a)[1]
        return a @ (vectors * vectors[..., :1, :].sign() if is_fixed else vectors)

    a = definite(randn(6, 5, 5))
    with pytest.raises(rushlight.UnsupportedError, match="signs of eigenvectors"):
        compiled(lambda a: project(a, False), a)
    check(lambda a: project(a, True), a, tolerance=1e-4)


def test_residuals_whose_shape_depends_on_the_rank_are_refused():
    a, b = randn(6, 3), randn(6, 2)
    check(lambda a, b: (linalg.lstsq(a, b, driver="gelsd")[0], linalg.lstsq(a, b, driver="gels")[1]), a, b)
    with pytest.raises(rushlight.UnsupportedError):
        compiled(lambda a, b: linalg.lstsq(a, b, driver="gelsd").residuals, a, b)


def test_vectors_of_constants_are_pytorchs_own():
    check(Function(lambda m, x: x @ linalg.svd(m.w).U @ linalg.eigh(m.w)[1], w=randn(6, 6)), randn(2, 6))


@pytest.mark.parametrize(
    ("function", "cause"), [(linalg.inv, "singular"), (linalg.cholesky, "positive definite")]
)
def test_a_bad_matrix_is_an_error(function, cause):
    net = check(function, torch.eye(3))
    with pytest.raises(rushlight.InputError, match=cause):
        net(torch.ones(3, 3))


def test_it_is_still_one_after_pytorchs_decompositions():
    net = check(lambda a: linalg.tensorinv(a, 1).sinc(), torch.eye(3))
    with pytest.raises(rushlight.InputError, match="singular"):
        net(torch.ones(3, 3))


def test_the_forms_that_report_and_do_not_fail():
    a = torch.stack([torch.eye(3), torch.ones(3, 3), -torch.eye(3)])
    check(lambda a: (linalg.inv_ex(a).info, linalg.cholesky_ex(a).info, linalg.det(a)), a)


def test_a_nan_ends_in_nans():
    a = torch.full((4, 4), float("nan"))
    net = rushlight.load(compiled(lambda a: (linalg.svdvals(a), linalg.matrix_exp(a)), randn(4, 4)))
    assert all(each.isnan().all() for each in net(a))


def test_complex_matrices_are_refused():
    with pytest.raises(rushlight.UnsupportedError, match="only for real matrices"):
        compiled(linalg.inv, randn(3, 3, dtype=torch.complex64))


def test_a_kalman_filter_from_a_file(tmp_path):
    def update(m, seen):
        spread = m.h @ m.p @ m.h.T + torch.eye(2)
        gain = linalg.solve(spread, m.h @ m.p).T
        m.x += gain @ (seen - m.h @ m.x)
        m.p.copy_(m.p - gain @ spread @ gain.T + 0.1 * torch.eye(4))
        return m.x + 0, linalg.inv(spread), torch.logdet(spread)

    model = Function(update, h=randn(2, 4), p=torch.eye(4), x=torch.zeros(4))
    torch.export.save(torch.export.export(model, (randn(2),)), tmp_path / "model.pt2")
    net = rushlight.load(rushlight.compile(tmp_path / "model.pt2"))
    for seen in randn(20, 2):
        assert_matches(net(seen), model(seen))
