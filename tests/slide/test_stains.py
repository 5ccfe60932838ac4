"""Equations 6 to 8, against planted stains, SciPy, scikit-learn and HistomicsTK."""

import sys

import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.decomposition import DictionaryLearning
from slide_samples import EOSIN, HAEMATOXYLIN

from hemil.errors import HemilError
from hemil.slide.stains import SPARSITY, densities, fit_stains, optical_density, vahadane

PLANTED = np.array([stain / np.linalg.norm(stain) for stain in (HAEMATOXYLIN, EOSIN)])


def planted_pixels(seed, stains=PLANTED, n=3000):
    """Pure haematoxylin, pure eosin and mixtures, in shares that vary with the seed."""
    rng = np.random.default_rng(seed)
    present = rng.choice([[1, 0], [0, 1], [1, 1]], n, p=rng.dirichlet([6, 6, 6]))
    od = (present * rng.uniform(0.2, 1.5, (n, 2))) @ stains + rng.normal(0, 0.01, (n, 3))
    return (255 * np.exp(-od)).round().clip(0, 255).astype(np.uint8)


@pytest.fixture
def histomicstk():
    reason = "needs `pip install --no-deps -r envs/histomicstk.txt`"
    return pytest.importorskip("histomicstk.preprocessing.color_deconvolution", reason=reason)


def test_optical_density_is_eq_6():
    expected = np.log([1, 5, 255, 255])
    assert optical_density(np.array([255, 51, 1, 0], np.uint8)) == pytest.approx(expected)


@pytest.mark.parametrize("sparsity", [0, 0.1, 0.5])
def test_the_closed_form_solves_the_non_negative_lasso(sparsity):
    rng = np.random.default_rng(0)
    stains = rng.random((8, 2, 3))
    stains /= np.linalg.norm(stains, axis=-1, keepdims=True)
    od = rng.random((8, 40, 3)) ** 2

    found = densities(od, stains, sparsity)

    for matrix, pixels, amounts in zip(stains, od, found, strict=True):
        # Completing the square moves the penalty into the target.
        shift = np.linalg.pinv(matrix) @ [sparsity, sparsity]
        expected = [nnls(matrix.T, pixel - shift)[0] for pixel in pixels]
        assert amounts == pytest.approx(np.array(expected), abs=1e-8)


def test_tensors_give_what_arrays_give():
    import torch

    od, stains = np.random.default_rng(0).random((2, 50, 3)), np.stack([PLANTED, PLANTED[::-1]])
    found = densities(torch.tensor(od), torch.tensor(stains), SPARSITY)
    assert found.numpy() == pytest.approx(densities(od, stains, SPARSITY))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("source", ["planted", "real"])
@pytest.mark.slow
def test_the_fit_reaches_scikit_learns_objective(source, request):
    if source == "real":
        pixels = request.getfixturevalue("cmu_pixels")[1000:2500:50, 900:1400:40].reshape(-1, 3)
    else:
        pixels = planted_pixels(0, n=400)
    od = optical_density(pixels).astype(float)

    def objective(amounts, stains):
        return 0.5 * ((od - amounts @ stains) ** 2).sum() + SPARSITY * amounts.sum()

    positive = {"positive_code": True, "positive_dict": True, "fit_algorithm": "cd"}
    oracle = DictionaryLearning(2, alpha=SPARSITY, max_iter=60, random_state=0, **positive)
    best = objective(oracle.fit_transform(od), oracle.components_)

    stains = vahadane(od)
    assert objective(densities(od, stains), stains) <= 1.0001 * best
    assert (stains >= 0).all()
    assert np.linalg.norm(stains, axis=1) == pytest.approx([1, 1])


@pytest.mark.parametrize("seed", range(20))
def test_planted_stains_are_found_haematoxylin_first(seed):
    fit = fit_stains(planted_pixels(seed))
    assert not fit.fallback
    assert ((fit.stains * PLANTED).sum(axis=1) > 0.95).all()


def test_stains_far_from_the_standard_ones_are_found():
    stains = np.array([[0.45, 0.85, 0.27], [0.2, 0.75, 0.63]])
    stains /= np.linalg.norm(stains, axis=1, keepdims=True)
    assert ((fit_stains(planted_pixels(0, stains)).stains * stains).sum(axis=1) > 0.995).all()


@pytest.mark.parametrize("method", ["vahadane", "macenko"])
@pytest.mark.parametrize("kind", ["white", "black", "one pink pixel", "all pink"])
def test_degenerate_tiles_fall_back_and_give_finite_views(kind, method, request):
    if method == "macenko":
        request.getfixturevalue("histomicstk")
    tile = np.full((1024, 3), 0 if kind == "black" else 255, np.uint8)
    tile[: {"one pink pixel": 1, "all pink": 1024}.get(kind, 0)] = (230, 130, 200)

    fit = fit_stains(tile, method)
    views = 255 * np.exp(-densities(optical_density(tile), fit.stains))

    assert fit.fallback
    assert np.isfinite(views).all()
    assert (views[(tile == 255).all(axis=1)] == 255).all()


def test_eq_8_equals_histomicstks_deconvolution(histomicstk):
    amounts = np.random.default_rng(0).uniform(0.1, 1.2, (20, 20, 2))
    tile = (255 * np.exp(-amounts @ PLANTED)).round().astype(np.uint8)
    oracle = histomicstk.color_deconvolution(tile, np.c_[PLANTED.T, np.zeros(3)], I_0=255)
    views = 255 * np.exp(-densities(optical_density(tile), PLANTED, 0))
    assert views == pytest.approx(oracle.StainsFloat[..., :2], abs=0.5)


@pytest.mark.usefixtures("histomicstk")
def test_macenko_finds_planted_stains():
    assert ((fit_stains(planted_pixels(0), "macenko").stains * PLANTED).sum(axis=1) > 0.99).all()


@pytest.mark.usefixtures("histomicstk")
def test_both_methods_agree_on_real_tissue(cmu_pixels):
    ours, theirs = (fit_stains(cmu_pixels[::9, ::9], way).stains for way in ("vahadane", "macenko"))
    assert ((ours * theirs).sum(axis=1) > 0.97).all()


def test_macenko_without_histomicstk_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "histomicstk.preprocessing.color_deconvolution", None)
    with pytest.raises(HemilError, match=r"envs/histomicstk\.txt"):
        fit_stains(planted_pixels(0), "macenko")
