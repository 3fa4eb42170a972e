"""The gas in pymunk, an outside engine: a source of data, and the peer for speed."""

import jax
import numpy as np
import pymunk
import pymunk.batch

import causal_jax as cj

_FIELDS = pymunk.batch.BodyFields.POSITION | pymunk.batch.BodyFields.VELOCITY


def record(
    env: cj.HardSpheres, key: jax.Array, episodes: int, steps: int, truth: bool = True
) -> cj.Trajectories:
    """Plays `env`'s first states in pymunk. With `truth`, its callbacks give the graphs."""
    count = env.num_objects
    first_states = cj.simulate(env, key, episodes, steps=1).states[:, 0]
    states = np.empty((episodes, steps + 1, count, 4), np.float32)
    states[:, 0] = first_states
    edges = []
    buffer = pymunk.batch.Buffer()

    def touch(arbiter: pymunk.Arbiter, *_: object) -> None:
        if arbiter.total_impulse.length > 0:
            a, b = (shape.index for shape in arbiter.shapes)
            edges.extend([(episode, step, a, b), (episode, step, b, a)])

    for episode in range(episodes):
        space = _build(env, first_states[episode])
        if truth:
            space.on_collision(1, 1, post_solve=touch)
        for step in range(steps):
            space.step(env.dt)
            buffer.clear()
            pymunk.batch.get_space_bodies(space, _FIELDS, buffer)
            bodies = np.frombuffer(buffer.float_buf(), count=4 * count)
            states[episode, step + 1] = bodies.reshape(count, 4)
    return cj.Trajectories(states, env.feature_names, edges=np.array(edges) if truth else None)


def _build(env: cj.HardSpheres, state: np.ndarray) -> pymunk.Space:
    space = pymunk.Space()
    for index, (x, y, vx, vy) in enumerate(state.tolist()):
        body = pymunk.Body(1, float("inf"))
        body.position, body.velocity = (x, y), (vx, vy)
        disc = pymunk.Circle(body, env.radius)
        disc.elasticity, disc.collision_type, disc.index = 1, 1, index
        space.add(body, disc)
    low, high = -env.radius, env.side + env.radius
    corners = [(low, low), (high, low), (high, high), (low, high)]
    for start, end in zip(corners, corners[1:] + corners[:1], strict=True):
        wall = pymunk.Segment(space.static_body, start, end, env.radius)
        wall.elasticity = 1
        space.add(wall)
    return space
