"""Specs, stacked networks, and the policies and critics built on them."""

from rlkit.modules.actors import CategoricalActor, GaussianActor, TanhGaussianActor
from rlkit.modules.critics import Critic, CriticEnsemble
from rlkit.modules.mlp import MLPSpec
from rlkit.modules.network import Network
from rlkit.modules.policy import Policy
from rlkit.modules.q_network import EGreedy, QNetwork
from rlkit.modules.specs import Carry, NetworkSpec
from rlkit.modules.weights import MemberParameter

__all__ = [
    "Carry",
    "CategoricalActor",
    "Critic",
    "CriticEnsemble",
    "EGreedy",
    "GaussianActor",
    "MLPSpec",
    "MemberParameter",
    "Network",
    "NetworkSpec",
    "Policy",
    "QNetwork",
    "TanhGaussianActor",
]
