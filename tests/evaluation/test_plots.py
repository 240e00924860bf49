"""What the figures show, read back from their axes."""

import io

import numpy as np
import pytest

import shiftjax
from shiftjax.errors import UsageError
from shiftjax.evaluation import plots
from shiftjax.inference import pictures
from tests.support.arrays import CLEAR_FAILURE, TOLERANCE, random_variables, scenes

IMAGE = np.asarray(scenes(1, 32, 32)[0])


def tiny(name, **options):
    sizes = {"width": 8, "depths": (2, 1), "num_heads": (1, 2), "num_classes": 3}
    model = shiftjax.create_model(name, **sizes, **options)
    return model, random_variables(model, IMAGE[None])


def drawn(figure):
    figure.savefig(io.BytesIO())
    return [np.asarray(axis.images[0].get_array()) for axis in figure.axes if axis.images]


def test_probability_is_drawn_at_its_shift():
    image = np.zeros((8, 8, 1), np.float32)
    image[4, 4] = 9
    figure = plots.plot_probabilities({"$a_b_c$": lambda x: x[:, 3, 5:7, 0]}, image, 1, max_shift=2)
    _, grid = drawn(figure)
    assert np.argwhere(grid > 0.9).tolist() == [[2 - 1, 2 + 2]]  # up by one, and right by two
    assert figure.axes[1].images[0].get_extent() == [-2.5, 2.5, 2.5, -2.5]


@pytest.mark.slow
def test_token_error_is_zero_only_for_equivariant_layers_whatever_the_anchor():
    models = {"anchored": tiny("swin_micro", boundary="circular", anchor=True)}
    models["adaptive"] = tiny("a_swin_micro_upernet")
    maps = drawn(plots.plot_token_errors(models, IMAGE, shift=(9, -14)))
    assert [x.shape for x in maps] == 2 * [(8, 8), (8, 8), (4, 4)]
    assert min(x.mean() for x in maps[:3]) > CLEAR_FAILURE
    assert max(x.max() for x in maps[3:]) < TOLERANCE


@pytest.mark.slow
def test_grids_follow_the_image_only_in_the_adaptive_model():
    models = {name: tiny(name) for name in ("swin_micro", "a_swin_micro")}
    figure = plots.plot_grids(models, IMAGE, shifts=[(0, 0), (3, 6)])

    def lines(axis):
        """The rows and columns of the patches' lines, and then of the windows'."""
        return [
            {int(line[0, 1 - i % 2] + 0.5) for line in x.get_segments()}
            for i, x in enumerate(axis.collections)
        ]

    fixed, fixed_moved, adaptive, moved = map(lines, figure.axes)
    assert fixed == fixed_moved == 2 * [set(range(0, 33, 4))] + 2 * [{0, 16, 32}]
    assert moved == [{(x + d) % 32 for x in xs} for xs, d in zip(adaptive, 2 * (3, 6), strict=True)]
    assert [len(x) for x in adaptive] == [8, 8, 2, 2]
    assert adaptive[2] < adaptive[0]


@pytest.mark.parametrize(("boundary", "columns"), [("circular", [15, 31]), ("open", [15])])
def test_changed_pixels_are_marked(boundary, columns):
    def halves(x):
        return np.eye(2)[np.arange(32) // 16] + 0 * x[..., :2]

    segmenters = {"pointwise": lambda x: x, "halves": halves}
    panels = drawn(plots.plot_masks(segmenters, IMAGE, shift=(0, 1), boundary=boundary))
    steady, unsteady = ((x == pictures.CHANGED).all(axis=-1) for x in panels[2::3])
    assert not steady.any()
    assert (unsteady == np.isin(np.arange(32), columns)).all()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.plot_masks({"f": lambda x: x}, IMAGE[None]), "one image"),
        (lambda: plots.plot_masks({"f": lambda x: x}, IMAGE, shift=2), "pair of integers"),
        (lambda: plots.plot_masks({"f": lambda x: x[:, 0, 0]}, IMAGE), "for each pixel"),
        (lambda: plots.plot_masks({"f": (abs, {})}, IMAGE), "functions by name"),
        (lambda: plots.plot_grids({"f": abs}, IMAGE), "with their variables"),
        (lambda: plots.plot_probabilities({"f": lambda x: x[:, 0, 0]}, IMAGE, 3), "label 3"),
        (lambda: plots.plot_token_errors({"f": (abs, {})}, IMAGE), "find_breaking_module"),
    ],
)
def test_mistake_is_named(draw, message):
    with pytest.raises(UsageError, match=message):
        draw()
