import os
import subprocess
import sys

import pytest

PROGRAM = """
import logging, jax, causal_jax as cj
cj.enable_compilation_cache()
jax.monitoring.register_event_listener(lambda event, **_: print(event))
jax.jit(lambda x: 2 * jax.numpy.sin(x))(1.0)
logging.getLogger("jax").warning("still heard")
"""


def test_a_second_program_finds_the_compiled_code_and_says_nothing_about_it(tmp_path):
    environment = {
        **os.environ,
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PLATFORMS": "cpu",
    }
    first, second = (
        subprocess.run(
            [sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True
        )
        for _ in range(2)
    )
    assert "cache_hits" not in first.stdout and "cache_hits" in second.stdout
    assert second.stderr == "still heard\n"


def run(program, **environment):
    environment = {
        **{name: value for name, value in os.environ.items() if "CACHE" not in name},
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_PLATFORMS": "cpu",
        **environment,
    }
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only there can the cache folder be moved")
def test_what_a_killed_writer_left_is_mended(tmp_path):
    run(PROGRAM, XDG_CACHE_HOME=str(tmp_path))
    (entry,) = tmp_path.glob("causal_jax/*-cache")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:100])
    (entry.parent / "without-time-cache").write_bytes(whole)
    assert run(PROGRAM, XDG_CACHE_HOME=str(tmp_path)).stderr == "still heard\n"
    assert "cache_hits" in run(PROGRAM, XDG_CACHE_HOME=str(tmp_path)).stdout


def test_xla_still_logs_its_errors(tmp_path):
    (tmp_path / "file").touch()
    flags = f"--xla_dump_to={tmp_path}/file/dump"
    result = run(PROGRAM, JAX_COMPILATION_CACHE_DIR=str(tmp_path), XLA_FLAGS=flags)
    assert "Could not create directory" in result.stderr
