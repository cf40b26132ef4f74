"""What each choice in examples/sac/sample_efficient.toml pays on cheetah-run, and what it costs.

    python benchmarks/sac_ablation.py [NAME ...]     # resumable; start one per core

Each arm changes one thing in a small version of that file, with layer norm added. Scores are mean
returns over 100 fresh episodes after 100,000 simulator steps.
Results go to results/sac_ablation.jsonl.
"""

from typing import Any

from learning import measure, parser_for
from mark import Mark
from marks_single import EFFICIENT

DESIGN_SEEDS = (100, 101, 102)  # Not those of the learning marks, since it informs the settings.
SMALL = {"network": "layer_norm", "width": 128, "updates_per_frame": 1}
ARMS: dict[str, dict[str, Any]] = {
    "small": {},
    "no-layer-norm": {"network": "mlp"},
    "squared-error": {"distributional": False, "scale_rewards": True},
    "squared-error-unscaled": {"distributional": False},
    "relu": {"activation": "relu"},
    "whole-buffer": {"buffer_size": 50_000},
    "minimum-of-critics": {"pessimism": 1.0},
    "one-critic": {"critics": 1},
    "twice-the-updates": {"updates_per_frame": 2},
}
MARKS = {name: Mark(EFFICIENT, SMALL | change) for name, change in ARMS.items()}

if __name__ == "__main__":
    parser = parser_for(MARKS, __doc__, "sac_ablation.jsonl")
    parser.set_defaults(seeds=DESIGN_SEEDS)
    measure(MARKS, parser.parse_args())
