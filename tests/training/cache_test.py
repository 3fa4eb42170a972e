import os
import subprocess
import sys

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
