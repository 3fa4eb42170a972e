"""The flags that spread one command over several hosts."""

import dataclasses

import jax

from causal_jax.data.errors import require
from causal_jax.data.settings import setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hosts:
    """Every host runs the same command, and the first writes the results."""

    hosts: int = setting(1, "How many hosts run this command.", least=1)
    host: int = setting(0, "Which of them this is.", least=0)
    coordinator: str | None = setting(None, "ADDRESS:PORT at which host 0 listens.")

    def connect(self) -> None:
        require(self.host < self.hosts, f"--host must be below --hosts, which is {self.hosts}")
        require(
            (self.hosts > 1) == (self.coordinator is not None),
            "several hosts need both --hosts and --coordinator",
        )
        if self.hosts > 1:
            address = self.coordinator  # Left alone, JAX would listen on every interface.
            jax.distributed.initialize(
                address, self.hosts, self.host, coordinator_bind_address=address
            )
