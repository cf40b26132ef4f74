"""For hooks that must run before or after a stage's other ops, whenever those were registered."""

from rlkit.trainers.stages import OpHandle


def move_first(handle: OpHandle) -> None:
    handle.remove()
    handle.stage.handles = (handle, *handle.stage.handles)


def move_last(handle: OpHandle) -> None:
    if handle.stage.handles[-1] is not handle:
        handle.remove()
        handle.stage.handles += (handle,)
