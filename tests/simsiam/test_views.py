from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import nnls
from scipy.stats import ks_2samp
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as reference

from hemil.encode.simsiam import transforms
from hemil.encode.simsiam.staining import one_stain, restain
from hemil.encode.simsiam.variants import VARIANTS, Augmentation
from hemil.encode.simsiam.views import Views, draw_boxes

W = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]], np.float32)
W /= np.linalg.norm(W, axis=1, keepdims=True)
NOTHING = Augmentation(side_share=1, area=(1, 1), max_aspect=1, p_separate=0, p_jitter=0, p_blur=0)


def noise(n, side=24):
    return torch.rand(n, 3, side, side, generator=torch.Generator().manual_seed(0))


def stains_of(tiles):
    return torch.from_numpy(W).expand(len(tiles), 2, 3)


def draw(augmentation, separated, tiles):
    return Views(augmentation, separated)(tiles, stains_of(tiles), np.random.default_rng(0))


def eq_8(tile, stains):
    """Both grey images, by SciPy: the lasso's penalty is a shift of the target."""
    od = -np.log(tile.double().numpy().clip(min=1 / 255)).reshape(3, -1).T
    shift = np.linalg.pinv(stains) @ [0.1, 0.1]
    amounts = np.array([nnls(stains.T, pixel - shift)[0] for pixel in od])
    return torch.from_numpy(np.exp(-amounts.T)).float().reshape(2, *tile.shape[1:])


def matches(views, image):
    """Which views are the image or its mirror image."""
    errors = [(views - one).abs().amax((1, 2, 3)) for one in (image, image.flip(-1))]
    return torch.minimum(*errors) < 1e-4


@pytest.mark.parametrize(
    ("name", "amounts"),
    [
        ("adjust_brightness", [0.6, 1.0, 1.4, 1.2]),
        ("adjust_contrast", [0.6, 1.0, 1.4, 1.2]),
        ("adjust_saturation", [0.6, 1.0, 1.4, 1.2]),
        ("adjust_hue", [-0.1, 0.03, 0.5, 0.1]),
    ],
)
def test_colour_jitter_equals_torchvision(name, amounts):
    tiles = noise(4)
    tiles[1] = (tiles[1] * 2).round() / 2  # Greys, and ties between channels.
    expected = torch.stack(list(map(getattr(reference, name), tiles, amounts)))

    changed = getattr(transforms, name)(tiles, torch.tensor(amounts))

    torch.testing.assert_close(changed, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("side", [8, 21, 24, 40])
def test_resized_crop_equals_torchvision(side):
    tiles, boxes = noise(4), [[0, 0, 24, 24], [3, 5, 21, 11], [13, 0, 11, 14], [2, 2, 21, 21]]
    expected = [
        reference.resized_crop(tile, *box, [side, side])
        for tile, box in zip(tiles, boxes, strict=True)
    ]

    cropped = transforms.resized_crop(tiles, torch.tensor(boxes).float(), side)

    torch.testing.assert_close(cropped, torch.stack(expected), atol=1e-5, rtol=0)


def test_blur_and_greyscale_equal_torchvision():
    tiles, sigmas = noise(3), [0.1, 0.8, 2.0]
    expected = [reference.gaussian_blur(t, 13, s) for t, s in zip(tiles, sigmas, strict=True)]

    blurred = transforms.gaussian_blur(tiles, torch.tensor(sigmas), 6)

    torch.testing.assert_close(blurred, torch.stack(expected))
    torch.testing.assert_close(transforms.greyscale(tiles), reference.rgb_to_grayscale(tiles))


def test_boxes_are_distributed_as_torchvisions():
    torch.manual_seed(0)
    crop, image = v2.RandomResizedCrop(224, (0.2, 1.0)), torch.empty(3, 256, 256)
    drawn = [crop.make_params([image]) for _ in range(3000)]

    boxes = draw_boxes(3000, 256, (0.2, 1.0), 4 / 3, np.random.default_rng(0))

    assert (boxes[:, :2] + boxes[:, 2:]).max() == 256
    for ours, key in zip(boxes.T, ("top", "left", "height", "width"), strict=True):
        assert ks_2samp(ours, [box[key] for box in drawn]).pvalue > 0.01


def test_one_stain_is_eq_8_with_each_tiles_own_matrix():
    other = np.array([[0.48, 0.64, 0.6], [0.0, 0.8, 0.6]], np.float32)
    tiles, stains, which = noise(4, 8), np.stack([W, W, other, other]), [0, 1, 0, 1]
    expected = [eq_8(*case[:2])[case[2]] for case in zip(tiles, stains, which, strict=True)]

    separated = one_stain(tiles, torch.from_numpy(stains), torch.tensor(which))

    for channel in separated.unbind(1):
        torch.testing.assert_close(channel, torch.stack(expected), atol=1e-4, rtol=0)


def test_doubling_haematoxylin_doubles_what_the_lasso_finds_of_it():
    def pure(amount):
        return torch.from_numpy(np.exp(-amount * W[0])).view(1, 3, 1, 1)

    stains = stains_of(pure(0.7))

    restained = restain(pure(0.7), stains, stains * torch.tensor([[2.0], [1.0]]))

    torch.testing.assert_close(restained, pure(0.7 + (0.7 - 0.1)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_white_black_and_nearly_empty_tiles_give_finite_views(variant):
    tiles = torch.ones(3, 3, 24, 24)
    tiles[1] = 0
    tiles[2, :, 5, 5] = torch.tensor([0.9, 0.5, 0.7])

    views = draw(VARIANTS[variant].augmentation, ["h", "e"], tiles.repeat(40, 1, 1, 1))

    assert 0 <= views.min() <= views.max() <= 1 + 1e-6
    assert (one_stain(tiles[[0, 0]], stains_of(tiles[:2]), torch.tensor([0, 1])) == 1).all()


@pytest.mark.parametrize(
    ("separated", "shares"),
    [(["h", "e"], (0.1, 0.1, 0)), (["h"], (0.2, 0, 0)), ([], (0, 0, 0.2))],
)
def test_the_rows_of_table_2_each_change_a_fifth_of_the_views(separated, shares):
    tile = noise(1, 8)[0]
    images = [*eq_8(tile, W), reference.rgb_to_grayscale(tile), tile]

    views = draw(replace(NOTHING, p_separate=0.2), separated, tile.repeat(4000, 1, 1, 1))

    counts = [int(matches(views, image).sum()) for image in images]
    assert sum(counts) == 4000
    assert np.divide(counts, 4000) == pytest.approx([*shares, 0.8], abs=0.02)


def test_stains_are_separated_before_colours_are_jittered():
    tile = noise(1, 8)[0]
    hue_alone = replace(NOTHING, p_separate=1, p_jitter=1, jitter=0, stain_gain=0.5)

    views = draw(hue_alone, ["h"], tile.repeat(20, 1, 1, 1))

    assert matches(views, eq_8(tile, W)[0]).all()


@pytest.mark.parametrize(("any_way_up", "n_ways"), [(False, 2), (True, 8)])
def test_views_come_in_every_allowed_orientation(any_way_up, n_ways):
    tile = noise(1, 8)[0]
    ways = [one.rot90(k, (1, 2)) for k in range(4) for one in (tile, tile.flip(2))]

    views = draw(replace(NOTHING, any_way_up=any_way_up), [], tile.repeat(200, 1, 1, 1))

    counts = [int((views == way).flatten(1).all(1).sum()) for way in ways[:n_ways]]
    assert min(counts) > 10
    assert sum(counts) == 200


@pytest.mark.gpu
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_gpu_draws_the_same_views(variant):
    tiles, views = noise(32), Views(VARIANTS[variant].augmentation, ["h", "e"])

    on_cpu, on_gpu = (
        views(tiles.to(device), stains_of(tiles).to(device), np.random.default_rng(0))
        for device in ("cpu", "cuda")
    )

    torch.testing.assert_close(on_gpu.cpu(), on_cpu, atol=1e-3, rtol=0)
