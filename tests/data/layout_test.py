import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax.data.layout import find_layout, infer_layout, is_geographic, is_heading


@pytest.mark.parametrize(
    ("names", "position", "velocity"),
    [
        ("y,x,vy,vx", (1, 0), (3, 2)),
        ("POSITION_X,POSITION_Y,VELOCITY_X,VELOCITY_Y", (0, 1), (2, 3)),
        ("x_est,y_est,vx_est,vy_est", (0, 1), (2, 3)),
        ("posX,posY,posZ,xVel,yVel,zVel", (0, 1, 2), (3, 4, 5)),
        ("X (cm),Y (cm),v_x [cm/s],v_y [cm/s]", (0, 1), (2, 3)),
        ("ax,ay,px,py,vx,vy", (2, 3), (4, 5)),
        ("x_raw,y_raw,x,y", (2, 3), ()),
        ("Speed,E,N,Lon,Lat", (1, 2), ()),
        ("Latitude,lng,vx,vy", (1, 0), ()),
        ("x,vx", (0,), (1,)),
        ("n,long,max,force_x,force_y", (), ()),
    ],
)
def test_the_usual_names(names, position, velocity):
    names = names.split(",")
    layout = find_layout(names, len(names))
    assert (layout.position, layout.velocity) == (position, velocity)
    assert is_geographic(names, layout) == (names[0] == "Latitude")


def test_two_positions_need_a_choice():
    names = ["x_raw", "y_raw", "x_smooth", "y_smooth"]
    with pytest.raises(cj.InputError, match="--position='x_smooth,y_smooth'"):
        find_layout(names, 4)
    assert find_layout(names, 4, names[2:]).position == (2, 3)


def test_headings():
    assert all(map(is_heading, ["heading", "ANGLE", "Orientation (deg)", "yaw_rad", "theta"]))
    assert not any(map(is_heading, ["head_x", "yaw_rate", "speed", "angular_velocity"]))


@pytest.fixture(scope="module")
def states():
    """Points that bounce in a unit box: `[E, T+1, N, (x, y, vx, vy)]`."""
    rng = np.random.default_rng(0)
    start, speed = rng.uniform(size=(6, 1, 9, 2)), rng.normal(size=(6, 1, 9, 2))
    phase = (start + 0.02 * speed * np.arange(80)[:, None, None]) % 2
    return np.concatenate([1 - abs(1 - phase), speed * np.sign(1 - phase)], -1)


@pytest.mark.parametrize(
    ("columns", "names", "position", "velocity"),
    [
        ([0, 1, 2, 3], None, (0, 1), (2, 3)),
        ([3, 0, 2, 1], None, (1, 3), (2, 0)),
        ([0, 2], None, (0,), (1,)),
        ([0, 1], None, (0, 1), ()),
        ([0, 1], ("across", "along"), (0, 1), ()),
        ([0, 1, 2, 3], ("links", "oben", "u", "w"), (0, 1), (2, 3)),
        ([0, 1, 3, 2], ("x", "y", "w", "u"), (0, 1), (3, 2)),
    ],
)
def test_values_decide_where_names_say_nothing(states, columns, names, position, velocity):
    noise = np.random.default_rng(1).normal(0, 0.005, states.shape)
    for scale in (1, 640):
        layout = infer_layout(cj.Trajectories(scale * (states + noise)[..., columns], names))
        assert (layout.position, layout.velocity) == (position, velocity)


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize("axes", [(2, 3), (1, 2), (1, 0)])
def test_swapped_axes_are_refused_with_the_fix(states, size, axes):
    with pytest.raises(cj.InputError, match=rf"swapaxes\({axes[0]}, {axes[1]}\)"):
        infer_layout(cj.Trajectories(states[..., :size].swapaxes(*axes)))


def test_many_unnamed_smooth_features_need_a_choice(states):
    data = cj.Trajectories(np.concatenate([states[:3, ..., :2], states[3:, ..., :2]], -1))
    with pytest.raises(cj.InputError, match="--position=0,1"):
        infer_layout(data)
    assert infer_layout(data, ("2", "3")).position == (2, 3)
    assert not infer_layout(data, ("none",)).position


def test_data_without_positions_stays_without():
    board = cj.simulate(cj.envs.Switchboard(), jax.random.key(0), episodes=4, steps=60)
    gossip = np.random.default_rng(0).normal(size=(4, 60, 5, 1))
    for t in range(59):
        gossip[:, t + 1] = np.sin(3 * gossip[:, t]) + np.roll(gossip[:, t], 1, 1).clip(0)
    for data in (board, cj.Trajectories(board.states), cj.Trajectories(gossip, ("value",))):
        assert not infer_layout(data).position
