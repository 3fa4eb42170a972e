"""Pictures in order: from a video file, a folder of images, or an array of frames."""

import contextlib
import functools
import itertools
import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import av
import cv2
import numpy as np
from PIL import Image, ImageOps

from causal_jax.data import files
from causal_jax.data.errors import InputError, require
from causal_jax.data.outputs import PathLike

MAX_SIDE, MIN_SIDE = 4096, files.MIN_SIDE
_WORKING_PIXELS = 1920 * 1088  # Larger frames are shrunk by a whole factor.
# Only containers that hold their own pictures. A playlist would open other files, or addresses.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,ogg,gif,yuv4mpegpipe,h264,hevc,mxf"
_IMAGE_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "PPM")
_MISSING_SECONDS = 1.0  # By which a file may end before its header says.

# A frame's time in seconds if it has one, and a function that gives its pixels. Converting them
# costs as much as decoding, and most passes need few.
type Lazy = tuple[float | None, Callable[[], np.ndarray]]


class Frame(NamedTuple):
    number: int  # From 0. It skips those that are missing from a folder of numbered images.
    time: float | None  # Seconds since the first frame.
    read: Callable[[], np.ndarray]  # Gives [H, W, 3]: RGB bytes, upright, at the working size.


class Footage:
    """A recording that can be read several times, one frame at a time.

    Attributes:
      source: the file, folder or array.
      name: what to call it in a message.
      count: the number of frames. A video may show a few less than it stores.
      missing: how many more frames the numbering of a folder's images leaves out.
      size: the width and height of an upright frame.
      shrink: how many of its pixels, along each axis, make one of a `Frame`.
    """

    def __init__(self, source: PathLike | np.ndarray) -> None:
        self.source, images = source, list[Path]()
        self._read: Callable[[], Iterator[Lazy]]
        if isinstance(source, str | os.PathLike):
            path, self.name = Path(source), str(source)
            require(path.exists(), f"{path}: no such file")
            if path.is_dir():
                images = sorted(files.list_images(path), key=_natural_order)
                require(images, f"{path} holds no images: {', '.join(files.IMAGES)}")
                self.count, self._read = len(images), lambda: _read_images(images)
            elif path.suffix.lower() == ".npz":
                shape = files.stored_frames(path)
                require(
                    shape,
                    f"{path} has no observations that are bytes of shape [steps, height, width] or "
                    "[..., 3]",
                )
                _require_size(self.name, shape[2], shape[1])
                self.count, self._read = shape[0], lambda: _read_stored(path)
            else:
                require(path.is_file(), f"{path} is not a regular file")
                self.count, self._read = _count_packets(path), lambda: _decode(path)
        else:
            array, self.name = np.asarray(source), "the array"
            require(array.ndim in (3, 4), "frames must be [frames, height, width] or [..., 3]")
            self.count = len(array)
            self._read = lambda: ((None, frame.view) for frame in array)
        require(self.count > 2, f"{self.name} has {self.count} frames, too few to show motion")
        self._numbers = _number_images(images)
        self.missing = self._numbers[-1] + 1 - self.count if self._numbers else 0
        first = next(self._read(), None)
        require(first, f"{self.name} is damaged: none of its frames can be decoded")
        assert first is not None
        height, width = first[1]().shape[:2]
        _require_size(self.name, width, height)
        self.size = width, height
        self.shrink = math.ceil(math.sqrt(width * height / _WORKING_PIXELS))

    def __iter__(self) -> Iterator[Frame]:
        start = None
        numbers = self._numbers or itertools.count()
        for number, (time, pixels) in zip(numbers, self._read(), strict=False):
            start = time if number == 0 else start
            since = None if time is None or start is None else time - start
            yield Frame(number, since, functools.partial(self._standardise, number, pixels))

    def _standardise(self, number: int, read: Callable[[], np.ndarray]) -> np.ndarray:
        (width, height), shrink, pixels = self.size, self.shrink, read()
        require(
            pixels.shape[:2] == (height, width),
            f"frame {number} of {self.name} is {pixels.shape[1]} × {pixels.shape[0]}, but the "
            f"first is {width} × {height}",
        )
        pixels = np.atleast_3d(pixels)
        require(
            pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3),
            f"frames must be bytes (uint8) with 1 or 3 colours last, not {pixels.dtype} "
            f"{list(pixels.shape)}",
        )
        if pixels.shape[2] == 1:
            pixels = pixels.repeat(3, 2)
        pixels = np.ascontiguousarray(pixels[: height - height % shrink, : width - width % shrink])
        if shrink == 1:
            return pixels
        return cv2.resize(pixels, (width // shrink, height // shrink), interpolation=cv2.INTER_AREA)


def _require_size(name: str, width: int, height: int) -> None:
    require(
        min(width, height) >= MIN_SIDE and max(width, height) <= MAX_SIDE,
        f"{name} has frames of {width} × {height} pixels, and each side must be from {MIN_SIDE} "
        f"to {MAX_SIDE}",
    )


@contextlib.contextmanager
def _open_video(path: Path) -> Iterator[av.VideoStream]:
    options = {
        "format_whitelist": _CONTAINERS,
        "protocol_whitelist": "none",
        "max_pixels": str(2 * MAX_SIDE**2),  # Also while it probes.
    }
    with path.open("rb") as file:
        try:
            container = av.open(file, "r", options=options)
        except (av.FFmpegError, OSError) as error:
            raise InputError(
                f"{path} is damaged, or is no video in a supported format such as MP4, MOV, MKV, "
                "WebM or AVI"
            ) from error
        with container:
            stream = container.streams.best("video")
            require(stream, f"{path} holds no video")
            assert isinstance(stream, av.VideoStream)
            require(codec := stream.cctx, f"{path} uses a codec that is not supported")
            require(codec.width, f"{path} is damaged, or its frames are over {MAX_SIDE} a side")
            _require_size(str(path), codec.width, codec.height)
            try:
                yield stream
            except av.FFmpegError as error:
                raise InputError(f"{path} is damaged: {error.strerror}") from error


def _count_packets(path: Path) -> int:
    """Without decoding, so that a file that was cut short is refused at once."""
    with _open_video(path) as stream:
        container, stored, shown, end = stream.container, 0, 0, 0.0
        assert isinstance(container, av.container.InputContainer)
        for packet in container.demux():
            if packet.pts is not None and packet.time_base:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.size and packet.stream is stream:
                require(not packet.is_corrupt, f"{path} is damaged or cut short at frame {shown}")
                stored, shown = stored + 1, shown + (not packet.is_discard)
        promised = (container.duration or 0) / av.time_base
        require(
            stored >= stream.frames > 0 or not end or end > promised - _MISSING_SECONDS,
            f"{path} is cut short: it ends after {end:.1f} of its {promised:.1f} seconds",
        )
        return shown


def _decode(path: Path) -> Iterator[Lazy]:
    with _open_video(path) as stream:
        container, converter = stream.container, av.video.reformatter.VideoReformatter()
        assert isinstance(container, av.container.InputContainer)
        stream.cctx.thread_type, stream.cctx.thread_count = "AUTO", 2
        for number, frame in enumerate(container.decode(stream)):
            require(
                not frame.is_corrupt and not frame.decode_error_flags,
                f"{path} is damaged at frame {number}",
            )

            def pixels(frame: av.VideoFrame = frame) -> np.ndarray:
                stored = converter.reformat(frame, format="rgb24").to_ndarray()
                return np.rot90(stored, round(frame.rotation / 90))  # As a phone was held.

            yield frame.time, pixels


def _natural_order(path: Path) -> list[str | int]:
    """Puts 2.png before 10.png."""
    parts = re.split(r"(\d+)", path.name.lower())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def _number_images(paths: list[Path]) -> list[int]:
    """Each one's frame from 0, if the names differ only in a counter, and else nothing.

    A counter may go up by any fixed step, and most of its values must be there.
    """
    names = [_natural_order(path) for path in paths]
    varying = [parts for parts in itertools.zip_longest(*names) if len(set(parts)) > 1]
    if len(varying) != 1:
        return []
    counter = [part for part in varying[0] if isinstance(part, int)]
    steps = [later - earlier for earlier, later in itertools.pairwise(counter)]
    if len(counter) < len(paths) or not all(steps) or median_low(steps) != math.gcd(*steps):
        return []
    step = min(steps)
    return [(value - counter[0]) // step for value in counter]


def _read_images(paths: list[Path]) -> Iterator[Lazy]:
    def load(path: Path) -> np.ndarray:
        try:
            with Image.open(path, formats=_IMAGE_FORMATS) as image:
                _require_size(str(path), *image.size)
                upright = ImageOps.exif_transpose(image)
                is_deep = upright.mode[0] in "IF"
                return np.asarray(upright if is_deep else upright.convert("RGB"))
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"{path} is damaged, too large or no supported image") from error

    # Scientific cameras often fill only 10 or 12 of their 16 bits.
    white = 1.25 * float(load(paths[0]).max()) or 1.0

    def pixels(path: Path) -> np.ndarray:
        image = load(path)
        return image if image.dtype == np.uint8 else (image / white * 255).clip(0, 255).astype("B")

    return ((None, functools.partial(pixels, path)) for path in paths)


def _read_stored(path: Path) -> Iterator[Lazy]:
    """The `observations` of an `.npz` file. NumPy would load them all at once."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("observations.npy") as file:
            shape, by_column, dtype = files.read_header(file)
            require(
                dtype == np.uint8 and not by_column,
                f"the observations of {path} must be bytes (uint8), stored in C order",
            )
            for _ in range(shape[0]):
                data = file.read(math.prod(shape[1:]))
                require(len(data) == math.prod(shape[1:]), f"{path} is cut short")
                yield None, np.frombuffer(data, np.uint8).reshape(shape[1:]).copy
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
