"""The empty scene, learned from frames spread over a recording, and what differs from it."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from causal_jax.data.errors import require
from causal_jax.video.blobs import Blob, connected_parts, measure

UNSTEADY = "the video has no steady background; it needs one scene, and a camera that does not move"
_GRID = 24, 18  # Points at which the light is measured.
_DARK = 16.0  # Added to brightness in a ratio, so that black pixels say nothing.
_LEAST_THRESHOLD, _NOISE_MULTIPLE = 10.0, 5.0
_MOST_NOISE = 15.0
_DISTINCT = 1.8  # Times the threshold, which a blob must reach somewhere.
_SPOT = 1.4  # Times a blob's mean difference.
_SHARE_OF_CONTRAST = 0.3  # Fainter differences are halos and trails of compression.
_SHARE_OF_FAINTEST = 0.4  # Low enough for that object to be distinct.
_OFTEN = 0.25  # The share of frames in which a faint object must be seen alone.
_DARKEST_SHADOW = 0.3
_LONG_SHADOWS, _SHORT_SHADOWS = 0.1, 0.03  # Least shares of all that differs from the background.
_LEAST_CORE = 0.2  # The share of a patch that is no shadow, if it holds an object.
_CASTING = 0.95  # The share of all patches, by area, that must hold one.
_CLEARLY = 1.5  # Times the edges in a frame, which those of a place that was left must exceed.
# Of a lingering object: its size beside the frame's, the share of it that gives way at times, and
# the share of moving pixels that have its colour.
_LARGEST_OBJECT, _LEAST_BARED, _LEAST_ALIKE = 0.4, 0.1, 0.03
_NOISELESS = 0.9  # The share of bytes that are the same in two frames.
_NEAR = np.ones((5, 5), np.uint8)


@dataclasses.dataclass(frozen=True)
class Background:
    """What the camera sees when nothing is there.

    Attributes:
      picture: `[H, W, 3]`, prepared as `prepare` does.
      blur: the side of the square over which noise is smoothed, or 1 if there is none.
      threshold: the least difference that counts as an object.
      shadow: the share of the light that a shadow leaves, or 1 if there are none.
    """

    picture: np.ndarray
    blur: int
    threshold: float = _LEAST_THRESHOLD
    shadow: float = 1.0

    @functools.cached_property
    def _lighting(self) -> np.ndarray:
        return _on_grid(self.picture)

    def prepare(self, picture: np.ndarray) -> np.ndarray:
        """A frame with its noise smoothed, and lit as the background is."""
        return _relight(_smooth(picture, self.blur), self._lighting)

    def difference(self, picture: np.ndarray) -> np.ndarray:
        """`[H, W]`, how far each pixel of a prepared frame is from the background or its shade."""
        expected = self.picture
        if self.shadow < 1:
            light = np.maximum(self.light(picture), np.uint8(255 * self.shadow))
            expected = cv2.multiply(expected, cv2.merge([light] * 3), scale=1 / 255)
        return _half_sum(cv2.absdiff(picture, expected))

    def light(self, picture: np.ndarray) -> np.ndarray:
        """`[H, W]`, a frame's brightness as a share of the background's, with 255 for all."""
        return cv2.divide(_grey(picture), _grey(self.picture), scale=255)

    def distance(self, picture: np.ndarray) -> float:
        """The sum of all of a prepared frame's differences from the background, however faint."""
        return cv2.norm(picture, self.picture, cv2.NORM_L1)

    def mask(self, picture: np.ndarray) -> np.ndarray:
        """`[H, W]`, 1 where a prepared frame shows an object, and else 0."""
        return (self.difference(picture) > int(self.threshold)).view(np.uint8)

    def find_blobs(self, picture: np.ndarray) -> list[Blob]:
        """What a prepared frame shows that the background does not.

        An outline lies where the difference is half of that just inside it. That holds whatever
        the light and the texture, and so places an object to a fraction of a pixel.
        """
        difference, near = self.difference(picture), np.ones((self.blur + 2,) * 2, np.uint8)
        blobs = []
        for patch, box in connected_parts((difference > int(self.threshold)).view(np.uint8)):
            values = difference[box] * patch
            if values.max() > _DISTINCT * self.threshold:
                # A bright spot near the outline must not eat into the duller part around it.
                usual = cv2.mean(values, patch.view(np.uint8))[0]
                inside = np.minimum(cv2.dilate(values, near), np.float32(_SPOT * usual))
                rim = 2 * (values / inside.clip(1)) - 0.5  # From a quarter to three quarters.
                core = cv2.erode(patch.view(np.uint8), near, borderValue=(0,))
                alpha = np.maximum(np.minimum(rim, 1), core)
                blobs.append(measure(alpha, box[1].start, box[0].start, picture))
        return [blob for blob in blobs if blob]


def learn_background(pictures: list[np.ndarray]) -> Background:
    """From frames `[H, W, 3]`, which it replaces by prepared ones."""
    # A game's frames have no noise, and its objects may be only two pixels wide.
    pairs = itertools.pairwise(pictures)
    blur = 1 if np.median([np.mean(a[::4] == b[::4]) for a, b in pairs]) > _NOISELESS else 3
    light = np.median([_on_grid(_smooth(picture, blur)) for picture in pictures], 0)
    for i, picture in enumerate(pictures):
        pictures[i] = _relight(_smooth(picture, blur), light)
    background = Background(_median(pictures), blur)
    some = pictures[:: 1 + len(pictures) // 20]
    noise = np.median([background.difference(picture)[::4, ::4] for picture in some])
    require(noise < _MOST_NOISE, UNSTEADY)
    floor = max(_LEAST_THRESHOLD, _NOISE_MULTIPLE * float(noise))
    background = _with_threshold(background, some, floor)
    background = _without_lingering(background, pictures)
    for _ in range(2):
        background = _without_resting(background, pictures)
    return _with_threshold(_with_shadows(background, some), some, floor)


def _smooth(picture: np.ndarray, blur: int) -> np.ndarray:
    return cv2.GaussianBlur(picture, (blur, blur), 0)


def _half_sum(picture: np.ndarray) -> np.ndarray:
    """Of the colours, up to 255. It takes a third of the time of `cv2.transform`."""
    red, green, blue = cv2.split(picture)
    return cv2.addWeighted(cv2.addWeighted(red, 0.5, green, 0.5, 0), 1, blue, 0.5, 0)


def _grey(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def _on_grid(picture: np.ndarray) -> np.ndarray:
    """`[G, 3]`."""
    return cv2.resize(picture, _GRID, interpolation=cv2.INTER_LINEAR).reshape(-1, 3) + _DARK


@functools.cache
def _quadratics() -> np.ndarray:
    """`[G, 6]`."""
    x, y = (axis.ravel() for axis in np.meshgrid(*(np.linspace(-1, 1, n) for n in _GRID)))
    return np.stack([x**0, x, y, x * x, x * y, y * y], 1)


def _relight(picture: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Undoes flicker and drifting light, by a smooth gain that objects are outliers to."""
    ratio, basis = wanted / _on_grid(picture), _quadratics()
    gain = np.sort(ratio, 0)[len(ratio) // 2]
    for _ in range(2):
        miss = abs(ratio - gain).sum(1)
        kept = basis.T * (miss <= 2.5 * np.sort(miss)[len(miss) // 2] + 0.01)
        gain = basis @ np.linalg.lstsq(kept @ basis, kept @ ratio)[0]
    if abs(gain - 1).max() < 0.015:
        return picture
    field = (100 * gain.clip(0.4, 2.5)).round().astype(np.uint8).reshape(*_GRID[::-1], 3)
    return cv2.multiply(picture, cv2.resize(field, picture.shape[1::-1]), scale=1 / 100)


def _median(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Row by row, so that the frames are not held twice."""
    middle = len(pictures) // 2
    rows = (np.stack(row, -1).astype(np.float32) for row in zip(*pictures, strict=True))
    return np.stack([np.sort(row)[..., middle].astype(np.uint8) for row in rows])


def _with_threshold(
    background: Background, pictures: Sequence[np.ndarray], floor: float
) -> Background:
    """The threshold rises from the noise's `floor` to a share of the objects' contrast.

    It stays below the faintest object, however few pixels that has. Specks of compression barely
    pass the floor, and a shadow keeps the background's hue, so neither counts as one.
    """
    shaded = dataclasses.replace(background, shadow=_DARKEST_SHADOW)
    means, faintest = [], []
    for picture in pictures:
        difference = background.difference(picture)
        mask = difference > floor
        labels = cv2.connectedComponents(mask.view(np.uint8))[1][mask].astype(int) - 1
        area = np.bincount(labels)
        mean = np.bincount(labels, difference[mask]) / area
        unshaded = np.bincount(labels, shaded.difference(picture)[mask]) / area
        is_object = (area > 2) & (_SHARE_OF_FAINTEST * mean > floor) & (unshaded > floor)
        means.append(mean[labels])
        faintest.append(mean[is_object].min(initial=255))
    contrast = np.quantile(every, 0.1) if len(every := np.concatenate(means)) else 0.0
    most = _SHARE_OF_FAINTEST * np.quantile(faintest, _OFTEN, method="lower")
    threshold = max(floor, min(_SHARE_OF_CONTRAST * contrast, most))
    return dataclasses.replace(background, threshold=threshold)


def _without_lingering(background: Background, pictures: Sequence[np.ndarray]) -> Background:
    """Takes out objects that never quite leave their place, and guesses what lies under them.

    In the median, such an object is a small patch that stands out from its surroundings, has the
    colour of something that moves, and in some frames gives way in part to those surroundings.
    """
    median = background.picture
    coarse = cv2.medianBlur(cv2.resize(median, (64, 48), interpolation=cv2.INTER_AREA), 25)
    around = cv2.resize(coarse, median.shape[1::-1])
    standing = _half_sum(cv2.absdiff(median, around))
    (bared, covered), colours = np.zeros((2, *standing.shape), np.uint8), []
    for picture in pictures:
        mask, away = background.mask(picture), _half_sum(cv2.absdiff(picture, around))
        bared += mask & (away < standing // 3)
        covered += mask & (away > standing)
        moving = np.flatnonzero(mask & (standing < away // 3))
        colours.append(picture.reshape(-1, 3)[moving[:: 1 + len(moving) // 100]])
    palette, gone = np.concatenate(colours), np.zeros_like(bared)
    # Where objects stand out even more than the median does, it shows a bright or dark floor.
    suspect = (standing > 1.5 * background.threshold) & (covered <= bared + 1)
    for patch, box in connected_parts(suspect.view(np.uint8)):
        is_small = max(patch.shape) < _LARGEST_OBJECT * min(standing.shape)
        if is_small and len(palette) and np.mean(bared[box][patch] > 1) > _LEAST_BARED:
            unlike = abs(palette - np.median(median[box][patch], 0)).sum(1) / 2
            gone[box] |= patch & (np.mean(unlike < background.threshold) > _LEAST_ALIKE)
    gone = cv2.dilate(gone, _NEAR)
    guess = cv2.inpaint(median, gone, 3, cv2.INPAINT_TELEA)
    where, guessed = np.nonzero(gone), guess[gone > 0].astype(float)
    total, votes = np.zeros_like(guessed), np.zeros((len(guessed), 1))
    for pixels in (picture[where] for picture in pictures):
        is_bare = abs(pixels - guessed).sum(1, keepdims=True) / 2 < background.threshold
        total, votes = total + is_bare * pixels, votes + is_bare
    guess[where] = np.where(votes > 0, total / votes.clip(1), guessed).round()
    return dataclasses.replace(background, picture=guess)


def _without_resting(background: Background, pictures: Sequence[np.ndarray]) -> Background:
    """Takes out objects that rest for over half of the time, and so are in the median.

    Once such an object has left, its place differs from the background, but the outline of that
    place is an edge in the background and none in the frame.
    """

    def edges(picture: np.ndarray) -> np.ndarray:
        return _half_sum(cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, _NEAR))

    behind, vacated, sizes = edges(background.picture), [], []
    for picture in pictures:
        largest = 0
        for patch, box in connected_parts(background.mask(picture), margin=3):
            rim = patch & (cv2.erode(patch.view(np.uint8), _NEAR) == 0)
            largest = max(largest, area := int(patch.sum()))
            if behind[box][rim].sum() > _CLEARLY * edges(picture[box])[rim].sum():
                vacated.append((area, picture, patch, box))
        sizes.append(largest)
    total = np.zeros(background.picture.shape, np.float32)
    votes = np.zeros(total.shape[:2], np.float32)
    # A wall that a flash or a title hides for a moment is far larger than what usually moves.
    limit = 2 * np.quantile(sizes, 0.9)
    for area, picture, patch, box in vacated:
        if area <= limit:
            weight = cv2.dilate(patch.view(np.uint8), _NEAR)
            total[box] += weight[..., None] * picture[box]
            votes[box] += weight
    empty, where = background.picture.copy(), votes > 1
    empty[where] = (total[where] / votes[where, None]).round()
    return dataclasses.replace(background, picture=empty)


def _with_shadows(background: Background, pictures: Sequence[np.ndarray]) -> Background:
    """A shadow darkens the background and keeps its hue, but so does a grey object on white.

    Such patches count as shadows only if nearly all of them hang on something else. The blurred rim
    of a dark object looks like a short shadow, but lies on all its sides.
    """
    shaded = dataclasses.replace(background, shadow=_DARKEST_SHADOW)
    areas, cores, lights, sides, far = [], [], [], [], 0
    for picture in pictures:
        mask, core = background.mask(picture), shaded.mask(picture)
        count, labels = cv2.connectedComponents(mask)
        areas.append(np.bincount(labels[mask > 0].astype(int), minlength=count)[1:])
        cores.append(np.bincount(labels[core > 0].astype(int), minlength=count)[1:])
        lights.append(background.light(picture)[shade := mask > core])
        far += cv2.countNonZero(cv2.subtract(mask, cv2.dilate(core, _NEAR)))
        x, y = (cv2.Sobel(core, cv2.CV_32F, *axis, ksize=5)[shade] for axis in ((1, 0), (0, 1)))
        sides.append(x + 1j * y)
    area, core, light, side = map(np.concatenate, (areas, cores, lights, sides))
    are_long = far > _LONG_SHADOWS * area.sum()
    are_short = len(light) > _SHORT_SHADOWS * area.sum() and abs(side.sum()) > abs(side).sum() / 3
    if not (are_long or are_short) or area[core > _LEAST_CORE * area].sum() < _CASTING * area.sum():
        return background
    return dataclasses.replace(background, shadow=0.85 * float(np.quantile(light, 0.05)) / 255)
