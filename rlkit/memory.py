"""Refusing, before it is allocated, what cannot fit in memory."""

from pathlib import Path

import psutil
import torch

from rlkit.errors import UsageError

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit(device: torch.device) -> int:
    """The bytes that this process could ever hold on `device`."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [psutil.virtual_memory().total]
    for path in map(Path, CONTAINER_LIMITS):
        if path.exists() and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def require_memory(what: str, needed: float, device: torch.device, advice: str) -> None:
    limit = memory_limit(device)
    if needed > limit:
        raise UsageError(
            f"{what} needs {needed / 2**30:,.1f} GiB, but the {device.type} has "
            f"{limit / 2**30:,.1f} GiB. {advice}"
        )
