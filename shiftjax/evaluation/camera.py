"""Real shifts as cameras and files make them: with noise, by half pixels, or through JPEG."""

import dataclasses
import io
from typing import Any

import einops
import numpy as np
from PIL import Image

from shiftjax.errors import UsageError
from shiftjax.evaluation.measures import Settings
from shiftjax.images import cut
from shiftjax.preprocessing import Preprocessing
from shiftjax.preprocessing.images import in_channels, normalised

_NOISE = 2 / 255
_JPEG_QUALITY = 90


@dataclasses.dataclass(frozen=True)
class Camera:
    """Turns what was cut from a scene into a view. Only whole shifts need no `colours`."""

    settings: Settings
    colours: Any = None

    def __post_init__(self) -> None:
        if self.settings.shifts in ("noisy", "jpeg") and self.colours and self.colours.raw:
            raise UsageError(
                f"The shifts {self.settings.shifts!r} are defined for photos, and this model takes "
                "scientific images. Use 'whole' or 'half'."
            )

    def reduced(self, cuts: np.ndarray) -> np.ndarray:
        """Takes one or more cuts to the model's resolution, and does them no other harm."""
        if (steps := self.settings.steps_per_pixel) == 1:
            return cuts
        return einops.reduce(cuts, "... (h y) (w x) c -> ... h w c", "mean", y=steps, x=steps)

    def take(self, part: np.ndarray, index: int, number: int, offset: Any) -> np.ndarray:
        """Returns one view of example `index`. Views 0 and 1 are its random pair."""
        view = self.reduced(part)
        if self.settings.shifts == "noisy":
            # The others are known by their offset, so that the range searched changes no view.
            which = [1 + min(number, 2), *(int(n) % 2**16 for n in offset)]
            rng = np.random.default_rng([self.settings.seed, index, *which])
            deviation = _NOISE / np.array(self.colours.std, np.float32)
            return view + deviation * rng.standard_normal(view.shape, np.float32)
        return self._through_jpeg(view) if self.settings.shifts == "jpeg" else view

    def _through_jpeg(self, view: np.ndarray) -> np.ndarray:
        levels = np.round(255 * (view * self.colours.std + self.colours.mean))
        image, file = in_channels(levels.clip(0, 255).astype(np.uint8), view.shape[2]), io.BytesIO()
        image.save(file, "JPEG", quality=_JPEG_QUALITY)
        return normalised(np.asarray(Image.open(file)), self.colours)


def finer_scene(preprocess: Preprocessing, image: Any, margin: int, steps: int) -> np.ndarray:
    """What `preprocess(image, margin)` shows, at `steps` times the resolution."""
    image = preprocess.decoded(image)
    corner, size = preprocess.box((image.height, image.width))
    scale = steps * np.array(preprocess.size) / size
    width, height = np.round(scale[::-1] * image.size).astype(int).tolist()
    image = image.resize((width, height), preprocess.resampling)
    start = np.round(scale * corner).astype(int) - steps * margin
    rows, columns = (steps * (n + 2 * margin) for n in preprocess.size)
    return cut(normalised(np.asarray(image), preprocess), start, (rows, columns))
