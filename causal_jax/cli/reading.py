"""What every command that reads data says first."""

from collections.abc import Sequence

from causal_jax.data.account import Account, account, account_lines
from causal_jax.data.trajectories import Trajectories
from causal_jax.learn.config import DiscoverConfig


def announce(data: Sequence[Trajectories], config: DiscoverConfig | None) -> Account:
    """Prints how the data was read under a model's settings, and returns that for the report."""
    found = account(data, config.position, config.velocity) if config else account(data)
    print(*account_lines(found), sep="\n", flush=True)
    return found
