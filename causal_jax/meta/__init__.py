"""Causal reasoning from meta-reinforcement learning: the quiz, its baselines and its agents."""

from causal_jax.meta.agent import Agent, train
from causal_jax.meta.config import AGENTS, AgentConfig
from causal_jax.meta.evaluation import evaluate
from causal_jax.meta.models import RandomModels, Split
from causal_jax.meta.quiz import Observation, Quiz

__all__ = [
    "AGENTS",
    "Agent",
    "AgentConfig",
    "Observation",
    "Quiz",
    "RandomModels",
    "Split",
    "evaluate",
    "train",
]
