"""Minari's data sets, read through Minari. Only local ones: nothing is ever downloaded."""

from typing import TYPE_CHECKING

from causal_jax.data.errors import InputError
from causal_jax.data.trajectories import Source, Trajectories

if TYPE_CHECKING:
    from minari import MinariDataset

PREFIX = "minari:"


def read_minari(dataset: "str | MinariDataset") -> Trajectories:
    """Reads a data set, or the one that `minari:ID` names."""
    try:
        import minari
    except ImportError:
        raise InputError("Minari's data sets need Minari: pip install 'causal_jax[rl]'") from None
    from causal_jax.data.spaces import Episode, Flattener, join_episodes

    if isinstance(dataset, str):
        name = dataset.removeprefix(PREFIX)
        try:
            dataset = minari.load_dataset(name, download=False)
        except FileNotFoundError:
            raise InputError(
                f"Minari has no data set {name!r} on this computer; see `minari list local`, or "
                f"fetch it with `minari download {name}`"
            ) from None
        except ValueError as error:
            raise InputError(f"Minari cannot open {name!r}: {error}") from error
    seen, done = Flattener(dataset.observation_space), Flattener(dataset.action_space)
    episodes = (
        Episode(
            seen(x.observations, len(x) + 1), done(x.actions, len(x)), x.rewards, x.terminations
        )
        for x in dataset.iterate_episodes()
        if len(x)
    )
    data = join_episodes(episodes, seen, done)
    return data.read_from(Source(name=PREFIX + dataset.id))
