import re

import torch
from support import manual

from rlkit.trainers.stages import ARGUMENTS


def test_the_manual_lists_every_stage_in_order():
    section = manual.section("trainer.md", "Stages").partition("\n- ")[0]
    assert re.findall(r"^\| `(\w+)`", section, re.MULTILINE) == list(ARGUMENTS)


def test_the_manuals_hook_follows_clones_and_narrowing():
    code = manual.script(
        "trainer.md", "Wiring by hand", "The update", "A hook with state per member"
    )
    script = {}
    exec(code.replace("total_frames=100_000", "total_frames=3_000"), script)
    trainer, population, rows = script["trainer"], script["population"], script["novelty"].rows
    assert set(rows["counts"].sum(1).tolist()) == {trainer.collector.member_frames}
    rows["counts"][1] += 1
    parent = rows["counts"][1].clone()
    population.clone({0: 1})
    population.keep([0])
    trainer.total_frames += 300
    assert torch.equal(rows["counts"], parent[None])
    trainer.train()
    assert rows["counts"].sum() == trainer.collector.member_frames + 32
