import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from torch.nn.functional import normalize

from lookalike.nn.functional.projections import Spectrum, completed_axes
from lookalike.nn.transforms import Projection
from lookalike.training.statistics import Moments


def vectors(count, size):
    random = torch.Generator().manual_seed(count)
    return normalize(torch.randn(count, size, generator=random) * torch.linspace(0.2, 2, size) + 1)


@pytest.mark.parametrize(("count", "size"), [(200, 12), (15, 300)])
def test_whitening_agrees_with_scikit_learn(count, size):
    data = vectors(count, size).double()
    spectrum = Spectrum.from_vectors(data)
    ours = ((data - spectrum.mean) @ spectrum.whitening(8).T).numpy()
    theirs = PCA(8, whiten=True, svd_solver="full").fit_transform(data.numpy()) * np.sqrt(count / (count - 1))
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-8)


@pytest.mark.parametrize("chunk", [1, 7, 200])
def test_the_streamed_fit_is_the_same_for_any_chunk_size(chunk):
    data, moments = vectors(200, 12), Moments(12)
    for part in data.split(chunk):
        moments.update(part)
    torch.testing.assert_close(
        Spectrum.from_sums(*moments.compute()).whitening(8), Spectrum.from_vectors(data).whitening(8)
    )


def test_shrinkage_adds_the_mean_variance():
    spectrum = Spectrum(9, torch.zeros(2), torch.eye(2), torch.tensor([7.0, 1.0]))
    assert spectrum.whitening(2, shrinkage=0.5).diagonal().tolist() == pytest.approx([1 / 3, 3**-0.5])


def test_very_long_vectors_get_no_covariance_matrix():
    assert Spectrum.from_vectors(vectors(5, 500_000)).axes.shape == (4, 500_000)  # that matrix would be 2 TB


@pytest.mark.parametrize("count", [1, 2, 20, 40])
def test_few_images_stay_finite_and_unequal_and_the_user_is_told(count):
    data, whitening = vectors(count, 64), Projection(64)
    note = whitening.whiten(Spectrum.from_vectors(data), dim=256, shrinkage=0)
    gallery, query = (
        normalize(whitening(data)),
        normalize(whitening(normalize(data[-1:] + 0.01 * vectors(3, 64)[:1]))),
    )
    assert str(count) in note
    assert (gallery @ query.T).argmax() == count - 1
    assert (gallery @ query.T).max() > 0.99
    if count > 2:
        assert (gallery @ gallery.T)[~torch.eye(count, dtype=torch.bool)].std() > 0.02


def test_equal_images_are_not_whitened_into_noise():
    whitening = Projection(64)
    assert whitening.whiten(Spectrum.from_vectors(vectors(1, 64).repeat(100, 1)), 16, 0)
    assert whitening.dim is None


def test_damping_by_hand():
    # The variances are 4, 0.5 and 0, whose mean is 1.5.
    points = torch.tensor([[8**0.5, 0, 0], [-(8**0.5), 0, 0], [0, 1, 0], [0, -1, 0]])
    damping = Spectrum.from_vectors(points).damping(knee=1 / 3)
    assert torch.allclose(torch.eye(3) - damping.T @ damping, torch.tensor([1 / 3, 0.5**0.5, 1]).diag().double())


def test_completed_axes_do_not_follow_the_rounding_errors_of_a_dead_channel():
    vectors = torch.randn(10, 20, generator=torch.Generator().manual_seed(0))
    vectors[:, ::3] = 0
    axes = Spectrum.from_vectors(vectors).axes
    first, second = (completed_axes(axes + error, 16, torch.Generator().manual_seed(0)) for error in (1e-15, -1e-15))
    torch.testing.assert_close(first, second)
