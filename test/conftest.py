import gc
import os

import pytest
import torch
from hypothesis import HealthCheck, settings
from support.kernels import INSTRUCTION_SETS

from rlkit import kernels, plugins

# The networks here are tiny, and test workers share the cores.
torch.set_num_threads(1)
# Tests go through all recipes, and must not take in those of packages that happen to be installed.
plugins.GROUP = "no such group"
# The trackers write to local files, and report nothing to their makers.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
os.environ.pop("MLFLOW_TRACKING_URI", None)

# These need an accelerator. Without one, test_stand_in.py runs them in a process of their own.
collect_ignore = [] if "RLKIT_TEST_DEVICE" in os.environ else ["devices"]

# Nothing goes by the clock, so that a busy machine fails no test.
settings.register_profile(
    "quick",
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
# For finding new faults, with other inputs each time: pytest --hypothesis-profile hunt
settings.register_profile(
    "hunt", settings.get_profile("quick"), max_examples=2000, derandomize=False, print_blob=True
)
settings.load_profile("quick")


def pytest_collection_finish():
    # Or every full collection would walk through all of torch's modules again.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def torch_alone(monkeypatch):
    """As on a machine with no C compiler."""
    monkeypatch.setattr(kernels, "MISSING", "the kernels are not built")


@pytest.fixture(params=["eager", "fused"])
def either_path(request):
    if request.param == "eager":
        request.getfixturevalue("torch_alone")


@pytest.fixture
def use_build():
    """Chooses the kernels of an instruction set, until the test ends."""
    yield kernels.compiled.use
    kernels.compiled.use(INSTRUCTION_SETS[0])
