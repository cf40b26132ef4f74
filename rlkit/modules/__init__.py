"""Specs, stacked networks, and the encoders, policies and critics built on them."""

from rlkit.modules import items, slates  # noqa: F401 (Saved policies name their specs.)
from rlkit.modules.actors import Actor, DeterministicActor, TanhGaussianActor
from rlkit.modules.cnn import CNNSpec
from rlkit.modules.critics import Critic, CriticEnsemble, DiscreteCritics, DistributionalCritics
from rlkit.modules.encoder import Encoder
from rlkit.modules.exploration import GaussianNoise, OrnsteinUhlenbeckNoise
from rlkit.modules.ladder import EpsilonLadder
from rlkit.modules.layer_norm import LayerNormSpec
from rlkit.modules.mlp import MLPSpec
from rlkit.modules.module_passes import MemberLoop
from rlkit.modules.network import Network
from rlkit.modules.policy import Policy
from rlkit.modules.q_network import EGreedy, QNetwork
from rlkit.modules.recurrent import GRUSpec, LSTMSpec
from rlkit.modules.residual import ResidualSpec
from rlkit.modules.specs import Carry, NetworkSpec
from rlkit.modules.stacked import StackedPass
from rlkit.modules.view import View
from rlkit.modules.weights import MemberParameter

__all__ = [
    "Actor",
    "CNNSpec",
    "Carry",
    "Critic",
    "CriticEnsemble",
    "DeterministicActor",
    "DiscreteCritics",
    "DistributionalCritics",
    "EGreedy",
    "Encoder",
    "EpsilonLadder",
    "GRUSpec",
    "GaussianNoise",
    "LSTMSpec",
    "LayerNormSpec",
    "MLPSpec",
    "MemberLoop",
    "MemberParameter",
    "Network",
    "NetworkSpec",
    "OrnsteinUhlenbeckNoise",
    "Policy",
    "QNetwork",
    "ResidualSpec",
    "StackedPass",
    "TanhGaussianActor",
    "View",
]
