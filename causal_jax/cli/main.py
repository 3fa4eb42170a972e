"""`causal-jax COMMAND`: picks the command, and turns bad input into one line."""

import importlib
import sys
from collections.abc import Sequence

from absl import flags

from causal_jax.data.errors import InputError

COMMANDS = {
    "simulate": "Record a world's trajectories, with the true graph of every step.",
    "track": "Find and follow the moving objects in a video from a fixed camera.",
    "discover": "Learn who acts on whom, and a world model, from trajectories or a video.",
    "predict": "Apply a model: graphs and next states, or an edge list.",
    "whatif": "Replay a recorded episode with one thing changed, and see whom it reaches.",
    "quiz": "Train a meta-RL agent on the causal quiz, and score it against exact ceilings.",
}
_HELP = {"-h", "-help", "--help", "--helpshort", "--helpfull"}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, without the program's name, and returns the exit status."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in _HELP:
        print("usage: causal-jax COMMAND [--help] [flags]\n")
        print(*(f"  {command:10}{summary}" for command, summary in COMMANDS.items()), sep="\n")
        return 0
    try:
        if name not in COMMANDS:
            raise InputError(f"unknown command {name!r}; choose from {', '.join(COMMANDS)}")
        command = importlib.import_module(f"causal_jax.cli.{name}")
        values = flags.FlagValues()
        command.define(values)
        if _HELP.intersection(arguments):
            print(f"usage: causal-jax {name} [flags]\n\n{COMMANDS[name]}\n")
            print(values.module_help("causal-jax").partition(":\n")[2])
            return 0
        if extra := values([name, *arguments])[1:]:
            raise InputError(f"unexpected argument {extra[0]!r}; flags look like --name=value")
        if name != "track":  # The one command that needs no JAX.
            from causal_jax.training.cache import enable_compilation_cache

            enable_compilation_cache()
        command.run(values)
    except (InputError, flags.Error, OSError) as error:
        print("causal-jax: error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("causal-jax: interrupted; run the same command to go on", file=sys.stderr)
        return 130
    return 0
