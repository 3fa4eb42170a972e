import json
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import causal_jax as cj
from causal_jax import envs

SCRIPT = """
import runpy, sys, jax
from causal_jax.cli.hosts import Hosts
script, out, hosts, host, coordinator = sys.argv[1:]
Hosts(hosts=int(hosts), host=int(host), coordinator=coordinator or None).connect()
runpy.run_path(script)["work"](out)
"""


def work(folder):
    key = jax.random.key(0)
    data = cj.simulate(cj.HardSpheres(5), key, episodes=7, steps=60)
    cj.save(data, f"{folder}/gas.npz")
    cj.save(cj.simulate(envs.Switchboard(3), key, episodes=3, steps=5), f"{folder}/board.npz")
    config = cj.DiscoverConfig(
        updates=200, candidates=4, width=12, batch_size=32, learning_rate=1e-4
    )
    saves = cj.Checkpoints(f"{folder}/checkpoint", seconds=0)
    cj.save_model(cj.discover(data, key, config, checkpoints=saves), folder)
    agent = cj.meta.train(key, cj.meta.AgentConfig(episodes=800, batch_size=16, width=8))
    with open(f"{folder}/quiz.json", "w") as file:
        json.dump([jax.device_count(), agent.curves["value_error"]], file)


@pytest.mark.slow
def test_one_device_four_devices_and_two_processes_agree(tmp_path, hasty_environment):
    def start(name, devices, hosts=1, host=0, coordinator=""):
        arguments = map(str, (__file__, tmp_path / name, hosts, host, coordinator))
        environment = {**hasty_environment, "JAX_NUM_CPU_DEVICES": str(devices)}
        return subprocess.Popen([sys.executable, "-c", SCRIPT, *arguments], env=environment)

    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    runs = [start(f"host {host}", 1, 2, host, address) for host in range(2)]
    runs += [start("one", 1), start("four", 4)]
    try:
        assert [run.wait(600) for run in runs] == [0] * 4
    finally:
        for run in runs:
            run.kill()

    def read(name):
        folder = tmp_path / name
        data, model = cj.load(folder / "gas.npz"), cj.load_model(folder)
        devices, quiz = json.loads((folder / "quiz.json").read_text())
        board, loss = cj.load(folder / "board.npz").states, model.curves["dynamics_loss"][:1]
        return devices, (
            data.states[:, :10],
            board,
            loss,
            quiz,
            model.report["collision_l2"],
        )

    for name, devices in (("four", 4), ("host 0", 2), ("host 1", 2)):
        assert read(name)[0] == devices
        for found, expected in zip(read(name)[1], read("one")[1], strict=True):
            np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("name", sorted(envs.WORLDS.keys() - {"mujoco"}))
def test_no_world_multiplies_matrices_which_a_gpu_would_round(name):
    env, key = envs.WORLDS[name](), jax.random.key(0)
    assert "dot_general" not in str(jax.make_jaxpr(lambda: env.step(key, env.init(key)))())
