"""Videos whose truth is known: two gases, MuJoCo's balls on a table, and Atari Pong."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import jax
import numpy as np

import causal_jax as cj

RATE = 30
_NOISE = 4.0  # The sensor's, in grey levels.


class Truth(NamedTuple):
    points: np.ndarray  # [T, N, 2], in pixels, and NaN where an object is out of view
    edges: np.ndarray  # [K, 3]: step, cause, effect


def encode(path: Path, frames: Iterable[np.ndarray], rng: np.random.Generator) -> None:
    """Adds sensor noise, and compresses with H.264 at its default quality."""
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", RATE, options={"preset": "veryfast", "crf": "23"})
        for i, frame in enumerate(frames):
            if not i:
                stream.cctx.height, stream.cctx.width = frame.shape[:2]
                noise = rng.normal(0, _NOISE, 8 * frame.size).round().astype(np.int16)
            start = rng.integers(7 * frame.size)
            grain = noise[start : start + frame.size].reshape(frame.shape)
            noisy = np.asarray(cv2.add(frame, grain, dtype=cv2.CV_8U), np.uint8)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(noisy, "rgb24")))
        video.mux(stream.encode())


def paint(
    points: np.ndarray,
    shapes: np.ndarray,
    rng: np.random.Generator,
    size: tuple[int, int] = (640, 480),
    angles: np.ndarray | None = None,
) -> Iterator[np.ndarray]:
    """Frames of objects in one colour, on a textured floor that a lamp lights from one side.

    The colours are random, and the objects are as often darker than the floor as lighter.

    Args:
      points: `[T, N, 2]`, in pixels.
      shapes: `[N, 3]`, half the length and width of a box, and a rim that rounds it.
      rng: for the colours, the texture and the lamp.
      size: the width and the height.
      angles: `[T, N]`, by which the boxes are turned.
    """
    grid = np.arange(size[0]) + 1j * np.arange(size[1])[:, None]
    tones = rng.permutation([rng.uniform(30, 90, 3), rng.uniform(140, 220, 3)])
    waves = (cv2.resize(rng.normal(size=(size[1] // n, size[0] // n)), size) for n in (3, 10, 40))
    lamp = rng.uniform(0, size) @ [1, 1j]
    light = 0.5 + 0.6 * np.exp(-((abs(grid - lamp) / (0.6 * size[0])) ** 2))[..., None]
    floor = (
        ((tones[0] + 9 * np.sum(list(waves), 0)[..., None]) * light).clip(0, 255).astype(np.uint8)
    )
    ink = (tones[1] * light).astype(np.float32)
    turns = np.exp(-1j * (np.zeros(points.shape[:2]) if angles is None else angles))
    for centres, turned in zip(points @ [1, 1j], turns, strict=True):
        frame = floor.copy()
        for centre, turn, (length, width, rim) in zip(centres, turned, shapes, strict=True):
            reach = np.hypot(length, width) + rim + 2
            box = tuple(
                slice(max(0, int(x - reach)), max(0, int(x + reach) + 1))
                for x in (centre.imag, centre.real)
            )
            offset = ((grid[box] - centre) * turn).astype(np.complex64)
            x, y = abs(offset.real) - float(length), abs(offset.imag) - float(width)
            distance = np.hypot(x.clip(0), y.clip(0)) + np.maximum(x, y).clip(max=0) - float(rim)
            cover = (0.5 - distance).clip(0, 1)[..., None]
            frame[box] = frame[box] + cover * (ink[box] - frame[box]) + 0.5
        yield frame


def gas(path: Path, seed: int, frames: int, world: cj.HardSpheres | None = None) -> Truth:
    """One episode of a world with its default settings, a step to a frame, at 640 by 480."""
    world, rng = world or cj.HardSpheres(), np.random.default_rng(seed)
    data = cj.simulate(world, jax.random.key(seed), episodes=1, steps=frames - 1)
    scale, bodies = 460 / world.side, world.bodies
    points = scale * data.states[0, ..., :2].astype(float) + [90, 10]
    half = np.zeros(world.num_objects) if bodies.half is None else bodies.half
    encode(path, paint(points, scale * np.stack([half, half, bodies.radius], 1), rng), rng)
    return Truth(points, np.argwhere(np.asarray(data.graphs)[0] & ~np.eye(len(half), dtype=bool)))


def mixed_gas(path: Path, seed: int, frames: int) -> Truth:
    """Discs and squares have one colour, so only their shapes tell them apart."""
    return gas(path, seed, frames, cj.envs.MixedGas())


def table(path: Path, seed: int, frames: int) -> Truth:
    """Eight red balls that slide on a green table, seen from above and lit from one side."""
    os.environ.setdefault("MUJOCO_GL", "egl")
    import mujoco

    rng, count, radius, height, size = np.random.default_rng(seed), 8, 0.07, 2.0, (480, 360)
    lamp, half = 1.5 * np.exp(2j * np.pi * rng.random()), (0.8, 0.6)
    cushions = "".join(
        f'<geom type="plane" size=".01 .01 1" pos="{-x * half[0]} {-y * half[1]} 0" '
        f'zaxis="{x} {y} 0" rgba="0 0 0 0"/>'
        for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))
    )
    ball = (
        f'<body pos="0 0 {radius}"><joint type="slide" axis="1 0 0"/>'
        f'<joint type="slide" axis="0 1 0"/><geom size="{radius}" rgba=".85 .2 .15 1"/></body>'
    )
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco><option timestep="{1 / (RATE * 32)}"/>
        <visual><quality shadowsize="1024" numslices="20" numstacks="10"/></visual>
        <default><geom condim="1" solref="-100000 0"/></default>
        <worldbody>
          <light pos="{lamp.real} {lamp.imag} 2.5" dir="{-lamp.real} {-lamp.imag} -2.5"/>
          <camera pos="0 0 {height}" fovy="38"/>
          <geom type="plane" size="2 2 .2" rgba=".15 .5 .25 1" contype="0" conaffinity="0"/>
          {cushions}{ball * count}
        </worldbody></mujoco>""")
    engine = mujoco.MjData(model)
    cells = np.stack(np.meshgrid([-0.6, -0.2, 0.2, 0.6], [-0.3, 0.3]), -1).ravel()
    engine.qpos, engine.qvel = cells + rng.uniform(-0.1, 0.1, 16), rng.normal(0, 0.4, 16)
    places, edges = [], set()

    def film() -> Iterator[np.ndarray]:
        with mujoco.Renderer(model, *size[::-1]) as renderer:
            for step in range(frames):
                mujoco.mj_forward(model, engine)
                renderer.update_scene(engine, camera=0)
                places.append(engine.qpos.reshape(count, 2).copy())
                yield renderer.render()
                for _ in range(32):
                    mujoco.mj_step(model, engine)
                    for a, b in model.geom_bodyid[engine.contact.geom] - 1 if engine.ncon else ():
                        edges.update([(step, a, b), (step, b, a)] * int(min(a, b) >= 0))

    encode(path, film(), rng)
    focal = size[1] / 2 / np.tan(np.radians(19))
    points = np.array(places) * [1, -1] * focal / (height - radius) + (np.array(size) - 1) / 2
    return Truth(points, np.array(sorted(edges)))


PLAYER, OPPONENT, BALL = range(3)


def pong(path: Path, seed: int, frames: int) -> Truth:
    """Writes frames and actions as an `.npz` file of transitions, four emulator frames a step.

    The player follows the ball, but takes a random action in half of the steps. A hit is a step
    in which the ball's speed along x, in the emulator's memory, changes sign beside a paddle.
    """
    import ale_py
    import gymnasium

    gymnasium.register_envs(ale_py)
    rng, env = np.random.default_rng(seed), gymnasium.make("ALE/Pong-v5")
    pictures, memories = np.empty((frames, 210, 160, 3), np.uint8), np.empty((frames, 128), int)
    actions, ends = np.zeros(frames, int), np.zeros(frames, bool)
    picture, _ = env.reset(seed=seed)
    for step in range(frames):
        pictures[step], memories[step] = picture, env.unwrapped.ale.getRAM()  # type: ignore[attr-defined]
        gap = memories[step, 54] - memories[step, 51] - 6
        follow = 0 if abs(gap) < 6 or not memories[step, 54] else 2 + (gap > 0)
        actions[step] = rng.integers(6) if rng.random() < 0.5 else follow
        picture, _, ends[step], _, _ = env.step(actions[step])
        if ends[step]:
            picture, _ = env.reset()
    np.savez_compressed(path, observations=pictures, actions=actions, terminals=ends)
    # The addresses are those that AtariARI (Anand et al., 2019) lists, and 58 is the ball's speed.
    x, y, speed = memories[:, 49] - 48.5, memories[:, 54] - 12.5, memories[:, 58].astype(np.int8)
    in_play = (memories[:, 54] > 0) & (x > 0) & (x < 159)
    paddles = [(0 * x + 141.5, memories[:, 51] - 5.5), (0 * x + 17.5, memories[:, 50] - 7.5)]
    points = np.array([*paddles, np.where(in_play, (x, y), np.nan)]).transpose(2, 0, 1)
    turns = (np.sign(speed[1:]) * np.sign(speed[:-1]) < 0) & in_play[1:] & in_play[:-1]
    hits = np.flatnonzero(turns & (abs(x[:-1] - 80) > 40) & ~ends[:-1])
    return Truth(
        points, np.stack([hits, np.where(x[hits] > 80, PLAYER, OPPONENT), 0 * hits + BALL], 1)
    )
