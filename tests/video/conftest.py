import av
import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

WIDTH, HEIGHT, FINE = 96, 64, 4


@pytest.fixture(scope="session")
def film():
    """Draws discs at `points [T, N, 2]` with Pillow, which shares no code with the tracker."""
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(HEIGHT, WIDTH)), 1.5)
    floor = (1 + 0.6 * texture + np.linspace(-0.2, 0.2, WIDTH))[..., None] * [60, 110, 70]

    def cover(point, radius):
        mask = Image.new("L", (FINE * WIDTH, FINE * HEIGHT))
        ImageDraw.Draw(mask).circle(
            (FINE * (point + 0.5) - 0.5).round().tolist(), FINE * radius, 255
        )
        return np.asarray(mask.reduce(FINE))[..., None] / 255

    def draw(points, radii=6, colours=(230, 90, 60), shadow=None):
        count, frames, rng = points.shape[1], [], np.random.default_rng(1)
        radii, colours = np.broadcast_to(radii, count), np.broadcast_to(colours, (count, 3))
        for centres in points:
            frame = floor
            for point, radius in zip(centres, radii, strict=True) if shadow else ():
                frame = frame * (1 - 0.5 * cover(point + shadow, radius))
            for point, radius, colour in zip(centres, radii, colours, strict=True):
                frame = frame + cover(point, radius) * (colour - frame)
            frames.append((frame + rng.normal(0, 2, frame.shape)).clip(0, 255).astype(np.uint8))
        return np.stack(frames)

    return draw


@pytest.fixture(scope="session")
def collision():
    """`[30, 2, 2]`: two discs of radius 6 meet in frame 15, and each goes back as it came."""
    gap = 6 + 1.7 * abs(np.arange(30) - 15)[:, None]
    return np.stack([48 + gap * [-1, 1], 20 + 0.8 * np.arange(30)[:, None].repeat(2, 1)], -1)


@pytest.fixture(scope="session")
def frames(film, collision):
    return film(collision)


@pytest.fixture(scope="session")
def encode():
    def write(path, frames, ticks=None, rotation=0, **options):
        with av.open(path, "w", options=options) as video:
            stream = video.add_stream("libx264", 10, options={"crf": "15", "preset": "veryfast"})
            stream.cctx.height, stream.cctx.width = frames.shape[1:3]
            if rotation:
                stream.set_display_rotation(rotation)
            for i, pixels in enumerate(frames):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
                frame.pts = i if ticks is None else int(ticks[i])
                video.mux(stream.encode(frame))
            video.mux(stream.encode())
        return path

    return write
