import pytest
import torch
from tensordict import TensorDict

from rlkit.data import RolloutBuffer
from rlkit.errors import UsageError
from rlkit.population import Population


def filled(length, members=2, mask=None, device="cpu"):
    tag = torch.arange(members * length, device=device).view(members, 1, length)
    batch = TensorDict({"tag": tag, "next": {"twice": 2 * tag[..., None]}}, tag.shape)
    if mask is not None:
        batch["collector", "mask"] = torch.tensor(mask, device=device).view_as(tag)
    buffer = RolloutBuffer(Population(members, device=device))
    buffer.fill(batch)
    return buffer


def dealt(buffer, batch_size):
    """Per member, the real steps of each part."""
    members = [[] for _ in buffer.population.ids]
    for part in buffer.epoch(batch_size):
        assert torch.equal(part["next", "twice"][..., 0], 2 * part["tag"])
        weights = part.get("sample_weight", torch.ones(part.shape))
        for own, tags, weight in zip(members, part["tag"], weights, strict=True):
            own.append(tags[weight > 0].tolist())
            assert weight.mean().item() == pytest.approx(1 if own[-1] else 0)
    return members


@pytest.mark.parametrize("length", [1, 12, 13, 101])
@pytest.mark.parametrize("sizes", [(4, 4), (10, 10), (1, 5), (500, 3)])
def test_an_epoch_deals_each_members_steps_once_in_even_parts(length, sizes):
    buffer = filled(length)
    for member, parts in enumerate(dealt(buffer, sizes)):
        tags = sorted(tag for part in parts for tag in part)
        assert tags == list(range(member * length, (member + 1) * length))
        lengths = [len(part) for part in parts[: buffer.counts(sizes)[member]]]
        assert sum(lengths) == len(buffer) == length
        assert max(lengths) - min(lengths) <= 1
        assert max(lengths) <= sizes[member]


def test_filler_steps_get_no_weight():
    members = dealt(filled(4, mask=[[True, False, True, True], [False, False, False, True]]), 2)
    assert [sorted(tag for part in parts for tag in part) for parts in members] == [[0, 2, 3], [7]]


def test_orders_differ_by_epoch_and_member_but_not_by_company():
    buffer = filled(20)
    first, second = dealt(buffer, 20), dealt(buffer, 20)
    assert first[0] != second[0] and first[0][0] != [tag - 20 for tag in first[1][0]]
    assert dealt(filled(20, members=1), 6)[0] == dealt(filled(20), [6, 9])[0]


def test_parts_stay_on_the_populations_device():
    part = next(filled(2, mask=[True] * 4, device="meta").epoch([1, 2]))
    assert part["sample_weight"].is_meta and part["tag"].is_meta


def test_misuse_is_refused():
    buffer = RolloutBuffer(Population(2))
    with pytest.raises(UsageError, match="empty"):
        buffer.epoch(4)
    with pytest.raises(UsageError, match="each of 2 members"):
        buffer.fill(TensorDict({"tag": torch.zeros(4, 2)}, (4, 2)))
    with pytest.raises(UsageError, match="batch_size must be"):
        filled(4).epoch(0)
