"""Bad input gets a ValueError or TypeError that names its cause, before any divergence is compiled."""

import numpy as np
import pytest
import scipy.sparse

import nnfactor
from nnfactor import factorize
from nnfactor_plugins import L1, Alpha, Beta, Bregman, Fisher, Smooth, Toeplitz, Zellner
from reference import low_rank, random_factors

R = low_rank((20, 10), 3)
W, H = random_factors(R.shape, 3)


def with_cell(value):
    data = R.copy()
    data[4, 7] = value
    return data


BAD = [
    ({"data": 3.0}, "at least 2 modes"),
    ({"data": R[0]}, "at least 2 modes"),
    ({"data": np.ones((3, 0, 2))}, "mode 1"),
    ({"data": None}, "data"),
    ({"data": "faces.csv"}, "text"),
    ({"data": [["a", "b"], ["c", "d"]]}, "text"),
    ({"data": np.array([[1, "b"], [2, 3]], object)}, "text"),
    ({"data": [[1, 2], [3]]}, "rectangular"),
    ({"data": R + 1j}, "complex"),
    ({"data": scipy.sparse.csr_array(R + 1j)}, "complex"),
    ({"data": np.zeros((2, 2), "datetime64[D]")}, "datetime"),
    ({"data": with_cell(np.inf)}, "infinite"),
    ({"data": with_cell(-np.inf)}, "infinite"),
    ({"data": scipy.sparse.csr_array(with_cell(np.inf))}, "infinite"),
    ({"data": np.full((3, 3), np.nan)}, "missing"),
    ({"data": R - R.mean()}, f"{(R.mean() > R).sum()} negative"),
    ({"data": -R}, "200 negative"),
    ({"data": with_cell(-0.25), "divergence": "kl"}, r"1 negative.*-0\.25.*\(4, 7\).*frobenius"),
    ({"data": with_cell(-0.25).T, "divergence": "is"}, r"1 negative.*-0\.25.*\(7, 4\)"),
    ({"data": scipy.sparse.csc_array(with_cell(-0.25)), "divergence": "kl"}, r"1 negative.*-0\.25.*\(4, 7\)"),
    *(({"rank": rank}, "rank") for rank in (0, -1, 2.5, "3", None, True)),
    ({"rank": 10**9}, r"[\d,.]+ GB"),
    ({"divergence": "kll"}, "kll.*kl"),
    ({"divergence": "beta"}, "beta"),
    ({"divergence": 1}, "divergence"),
    ({"divergence": Beta}, "divergence"),
    ({"divergence": L1()}, "divergence"),
    ({"penalty": "toeplits"}, "toeplits.*toeplitz"),
    ({"penalty": 0.1}, "penalty"),
    ({"penalty": L1}, "penalty"),
    ({"penalty": {2: "l1"}}, "mode.*penalty"),
    ({"penalty": "fisher"}, "labels"),
    ({"penalty": {1: "fisher"}, "labels": np.arange(20) % 2}, "sample_mode"),
    ({"labels": np.arange(10)}, "sample_mode"),
    ({"labels": np.arange(7)}, "7 labels.*20"),
    ({"labels": np.ones((20, 2))}, "labels"),
    ({"labels": 3}, "labels"),
    ({"labels": [np.nan] + [1.0] * 19}, "labels.*NaN"),
    *(({"sample_mode": mode}, "sample_mode") for mode in (2, -3, 0.0, "rows")),
    ({"mask": np.ones((10, 20), bool)}, r"mask.*\(10, 20\).*\(20, 10\)"),
    ({"mask": R}, "mask"),
    ({"mask": "stored"}, "sparse"),
    ({"mask": "observed"}, "mask"),
    ({"mask": np.zeros(R.shape, bool)}, "missing"),
    ({"cell_weights": np.ones(3)}, "cell_weights"),
    *(({"cell_weights": with_cell(weight)}, "cell_weights") for weight in (-1, np.nan, np.inf)),
    ({"fixed": [W, H]}, "fixed"),
    ({"fixed": {2: H}}, "mode.*fixed"),
    ({"fixed": {1: H.T}}, "fixed.*mode 1"),
    ({"fixed": {1: np.ones((10, 4))}}, "fixed.*mode 1"),
    ({"fixed": {1: -H}}, "fixed.*nonnegative"),
    ({"fixed": {0: W, 1: H}}, "nothing to fit"),
    ({"init": "nndsvd"}, "init.*'svd'"),
    ({"init": 3}, "init"),
    ({"init": [W]}, "init.*2 modes"),
    ({"init": [W, H.T]}, "init.*mode 1"),
    ({"init": [W[:, :2], H[:, :2]]}, "init.*mode 0"),
    ({"init": [W, -H]}, "init.*mode 1.*nonnegative"),
    ({"init": [W * np.nan, H]}, "init.*mode 0.*finite"),
    ({"init": (np.ones(2), [W, H])}, "init.*weights"),
    ({"solver": "cd"}, "solver.*'mu'"),
    ({"scale": True}, "scale.*'raw'"),
    *(({"max_iter": count}, "max_iter") for count in (0, 1.5, None)),
    *(({"tol": tol}, "tol") for tol in (-1, np.nan, "1e-4")),
    *(({"random_state": seed}, "random_state") for seed in (-1, 0.5, "seed")),
    *(({"n_threads": count}, "n_threads") for count in (0, 1.5)),
    ({"callback": "print"}, "callback"),
]


@pytest.mark.parametrize(("arguments", "cause"), BAD, ids=["-".join(arguments) for arguments, _ in BAD])
def test_bad_arguments(arguments, cause, monkeypatch):
    monkeypatch.setattr("nnfactor.kernels.cells._loops", {})
    monkeypatch.setattr(
        "nnfactor.kernels.cells._compile", lambda *_: pytest.fail("compiled before the error")
    )
    with pytest.raises((ValueError, TypeError), match=f"(?s){cause}"):
        factorize(**{"data": R, "rank": 3} | arguments)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Beta(np.nan), "beta"),
        (lambda: Alpha("1"), "alpha"),
        (lambda: Bregman(np.exp, np.exp, None), "d2phi"),
        (lambda: Toeplitz(rho=1.5), "rho"),
        (lambda: Toeplitz(nu=-1), "nu"),
        (lambda: Smooth(rho=-0.1), "rho"),
        (lambda: Zellner(g=0), "'s g"),
        (lambda: Fisher(between=-1), "between"),
        (lambda: L1(strength=-1), "strength"),
        (lambda: L1(strength=np.inf), "strength"),
        (lambda: nnfactor.penalty("toeplitz", rh=0.3), "rh"),
    ],
)
def test_bad_parameters(make, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        make()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fit: fit.transform(R.T), r"\(samples, 10\)"),
        (lambda fit: fit.transform(R[0]), r"x\[None\]"),
        (lambda fit: fit.transform(R, "nnls"), "method.*'pinv'"),
        (lambda fit: fit.transform(with_cell(np.nan), "pinv"), "missing"),
        (lambda fit: fit.transform(with_cell(np.inf)), "infinite"),
        (lambda fit: fit.transform(with_cell(-0.25)), r"negative.*\(4, 7\)"),
        (lambda fit: fit.impute(R.T), "shape"),
        (lambda fit: fit.split(R[:5], [[0]]), "shape"),
        (lambda fit: fit.split(R, [[0], [3]]), "0 to 2"),
        (lambda fit: fit.reconstruct(np.ones((4, 2))), "coefficients"),
    ],
)
def test_bad_calls_on_a_result(call, cause):
    fit = factorize(R, 3, divergence="kl", max_iter=2, tol=0)
    with pytest.raises((ValueError, TypeError), match=cause):
        call(fit)


def test_numpy_scalars_are_numbers():
    fit = factorize(R, np.int64(2), sample_mode=np.int8(-1), max_iter=np.uint8(5), tol=np.float32(0))
    assert fit.rank == 2 and fit.sample_mode == 1 and fit.n_iter == 5
