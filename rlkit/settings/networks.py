"""The settings of a recipe's networks, and the specs that they describe."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from rlkit.envs import PopulationEnv
from rlkit.errors import UsageError
from rlkit.modules import (
    CNNSpec,
    GRUSpec,
    LayerNormSpec,
    LSTMSpec,
    MLPSpec,
    NetworkSpec,
    ResidualSpec,
)
from rlkit.modules.activations import ACTIVATIONS
from rlkit.population import Choice, Integer, Spec, Tunable
from rlkit.population.ranges import COUNT, WHOLE
from rlkit.settings.base import RecipeConfig
from rlkit.settings.fields import Section

NETWORK = Section.NETWORK
CELLS = {"lstm": LSTMSpec, "gru": GRUSpec}


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(RecipeConfig):
    """Adds the architecture: the main network, a CNN for images, and memory."""

    spec_fields: ClassVar[Mapping[str, Mapping[str, str]]] = {
        "network": {name: name for name in ("depth", "width", "activation", "skips", "expansion")},
        "cnn": {f"cnn_{name}": name for name in ("channels", "depth", "kernel")},
        "memory": {f"memory_{name}": name for name in ("width", "depth")},
    }

    network: str = NETWORK.shared(
        "mlp", "An MLP, one with layer norm, or residual blocks", ("mlp", "layer_norm", "residual")
    )
    depth: Tunable[int] = NETWORK.tunable(2, "Hidden layers, or residual blocks", COUNT)
    width: Tunable[int] = NETWORK.tunable(64, "Units in a hidden layer", COUNT)
    activation: Tunable[str] = NETWORK.tunable(
        "relu", "The hidden layers' activation", tuple(ACTIVATIONS)
    )
    skips: int = NETWORK.shared(0, "How many of the last hidden layers are residual", WHOLE)
    expansion: int = NETWORK.shared(
        4, "A residual block's hidden units, as a multiple of width", COUNT
    )

    cnn_channels: Tunable[int] = NETWORK.tunable(
        Integer(8, 48, log=True, default=32), "For images: channels in the first layer", COUNT
    )
    cnn_depth: Tunable[int] = NETWORK.tunable(
        Integer(0, 2, default=0), "Layers after the strided ones", WHOLE
    )
    cnn_kernel: Tunable[int] = NETWORK.tunable(
        Choice(3, 5, default=3), "The kernel of those layers", COUNT
    )
    cnn_features: int = NETWORK.shared(256, "The length of an image's features", COUNT)

    recurrent: bool = NETWORK.shared(False, "Give the agent memory")
    memory_cell: str = NETWORK.shared("lstm", "The kind of memory", tuple(CELLS))
    memory_width: Tunable[int] = NETWORK.tunable(
        Integer(32, 128, log=True, default=64), "Units in a recurrent layer", COUNT
    )
    memory_depth: Tunable[int] = NETWORK.tunable(1, "Recurrent layers", COUNT)
    sequence_length: int = NETWORK.shared(
        16, "With memory: the steps that gradients reach back", COUNT
    )
    previous_action: bool = NETWORK.shared(False, "Take in the last action")
    previous_reward: bool = NETWORK.shared(False, "Take in the last reward")
    share_encoder: bool = NETWORK.shared(True, "Actor and critic share their CNN and memory")


def describe_network(config: NetworkSettings) -> NetworkSpec:
    """The main network's spec, with ranges where the settings have them."""
    if (recipe := getattr(config, "recipe", None)) and recipe.network is not None:
        return recipe.network(config)
    if config.network != "residual":
        kind = MLPSpec if config.network == "mlp" else LayerNormSpec
        return kind(config.depth, config.width, config.activation, config.skips)
    if config.skips:
        raise UsageError("skips is for the mlp network: every residual block has its own.")
    return ResidualSpec(config.depth, config.width, config.activation, config.expansion)


def describe_specs(config: NetworkSettings, env: PopulationEnv) -> dict[str, Spec]:
    """`network`, and `cnn` and `memory` where they are needed."""
    specs: dict[str, Spec] = {"network": describe_network(config)}
    if env.observations.images:
        specs["cnn"] = CNNSpec(config.cnn_channels, config.cnn_depth, config.cnn_kernel)
    if config.recurrent:
        specs["memory"] = CELLS[config.memory_cell](config.memory_width, config.memory_depth)
    return specs


def sequence_length(config: NetworkSettings) -> int | None:
    """The length of the sequences to learn from; None for single steps."""
    return config.sequence_length if config.recurrent else None


def spec_fields(config: RecipeConfig) -> dict[str, Mapping[str, str]]:
    """`config.spec_fields`, with those of a recipe's own spec that are named after settings."""
    fields = dict(config.spec_fields)
    if config.recipe.network is not None:
        own = config.recipe.network(config).fields().keys() & config.settings().keys()
        fields["network"] = {**fields.get("network", {}), **{name: name for name in sorted(own)}}
    return fields
