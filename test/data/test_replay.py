import numpy as np
import pytest
import torch
from tensordict import TensorDict

from rlkit.data import ReplayBuffer, replay
from rlkit.errors import UsageError
from rlkit.population import Population
from rlkit.population.rows import copy_state

either_kind = pytest.mark.parametrize("shared", [True, False])


def steps(first, count, members=2):
    """Member `m`'s step `t` holds 100 m + t in every entry."""
    tag = (100 * torch.arange(members)[:, None] + torch.arange(first, first + count))[:, None]
    observation = tag[..., None].float().repeat(1, 1, 1, 3)
    entries = {"tag": tag, "observation": observation, "next": {"odd.flag%2E": tag % 2 == 1}}
    return TensorDict(entries, tag.shape)


def buffer_of(capacity, shared, members=2, **options):
    return ReplayBuffer(capacity, shared=shared, population=Population(members, **options))


def held(buffer):
    sample = buffer.sample(400)
    assert torch.equal(sample["observation"][..., 2], sample["tag"].float())
    assert torch.equal(sample["next", "odd.flag%2E"], sample["tag"] % 2 == 1)
    return [sorted(set(row)) for row in sample["tag"].tolist()]


@pytest.mark.parametrize("counts", [[3], [5], [3, 3], [4, 1, 2, 4], [2, 13], [1] * 11])
def test_a_ring_holds_exactly_the_latest_transitions(counts):
    buffer, total = buffer_of(5, shared=False), 0
    for count in counts:
        buffer.extend(steps(total, count))
        total += count
        latest = list(range(total))[-5:]
        assert held(buffer) == [latest, [100 + tag for tag in latest]]
        assert len(buffer) == len(latest)


def test_shared_transitions_reach_everyone_and_outlive_their_member():
    buffer = buffer_of(6, shared=True)
    for first in 0, 2, 4:
        buffer.extend(steps(first, 2))
    assert held(buffer) == [[4, 5, 102, 103, 104, 105]] * 2
    assert not torch.equal(*buffer.sample(50)["tag"])
    buffer.population.keep([0])
    assert held(buffer) == [[4, 5, 102, 103, 104, 105]]


def test_sampling_is_uniform():
    buffer = buffer_of(100, shared=False)
    buffer.extend(steps(0, 5))
    shares = buffer.sample(5000)["tag"][0].bincount() / 5000
    assert shares.tolist() == pytest.approx([0.2] * 5, abs=0.025)


def test_a_clone_gets_its_own_copy_of_the_ring_and_its_cursor():
    buffer = buffer_of(3, shared=False)
    buffer.extend(steps(0, 2))
    buffer.extend(steps(2, 2))
    buffer.population.clone({0: 1})
    buffer.extend(steps(4, 1))
    assert held(buffer) == [[4, 102, 103], [102, 103, 104]]


def test_survivors_keep_their_rings_and_the_rest_is_freed():
    buffer = buffer_of(4, shared=False, members=3)
    assert buffer.nbytes == 0
    buffer.extend(steps(0, 3, members=3))
    assert buffer.nbytes == 3 * 4 * (8 + 12 + 1)
    buffer.population.keep([2, 0])
    buffer.extend(steps(3, 2))
    assert held(buffer) == [[3, 4, 201, 202], [1, 2, 103, 104]]
    assert buffer.nbytes == 2 * 4 * (8 + 12 + 1)


@either_kind
def test_filler_and_non_finite_steps_are_left_out(shared):
    buffer, batch = buffer_of(10, shared), steps(0, 3)
    batch["collector", "mask"] = torch.tensor([[[True, False, True]], [[True, True, True]]])
    batch["observation"][1, 0, 0, 1] = torch.nan
    batch["observation"][1, 0, 2, 0] = torch.inf
    buffer.extend(batch)
    buffer.extend(steps(3, 1))
    assert held(buffer) == ([[0, 2, 3, 101, 103]] * 2 if shared else [[0, 2, 3], [101, 103]])
    assert "collector" not in buffer.sample(1)


def test_a_member_with_nothing_usable_gets_harmless_placeholders():
    buffer, batch = buffer_of(10, shared=False), steps(1, 3)
    batch["observation"][1] = torch.nan
    buffer.extend(batch)
    assert buffer.can_sample().tolist() == [True, False]
    assert held(buffer) == [[1, 2, 3], [0]]


@either_kind
def test_a_members_samples_depend_on_no_others_size_count_or_chunking(shared, monkeypatch):
    def first_members(sizes, counts):
        buffer = buffer_of(50, shared)
        buffer.extend(steps(0, 20))
        parts = [*list(buffer.samples(sizes, counts))[:5], buffer.sample(sizes)]
        return [part["tag"][0, :4].tolist() for part in parts]

    expected = first_members(4, 5)
    assert first_members([4, 9], [5, 8]) == first_members([4, 2], [5, 0]) == expected
    monkeypatch.setattr(replay, "CHUNK_BYTES", 400)
    assert first_members(4, 5) == first_members(4, [5, 8]) == expected


def test_unequal_sizes_are_padded_with_weight_zero():
    buffer = buffer_of(10, shared=True)
    buffer.extend(steps(0, 3))
    assert "sample_weight" not in buffer.sample(4)
    assert buffer.sample([2, 4])["sample_weight"].tolist() == [[2, 2, 0, 0], [1, 1, 1, 1]]


def test_a_users_own_weights_survive_padding():
    buffer = buffer_of(10, shared=True)
    buffer.extend(steps(0, 3).set("sample_weight", torch.full((2, 1, 3), 3.0)))
    assert buffer.sample([1, 2])["sample_weight"].tolist() == [[6, 0], [3, 3]]


@either_kind
@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_loaded_buffer_goes_on_like_the_original(shared, count):
    buffer, loaded = buffer_of(7, shared), buffer_of(7, shared, seed=9)
    for first in range(0, 2 * count, 2):
        buffer.extend(steps(first, 2))
    loaded.population.load_state_dict(copy_state(buffer.population.state_dict()))
    loaded.load_state_dict(copy_state(buffer.state_dict()))
    for each in buffer, loaded:
        each.extend(steps(50, 2))
    assert (buffer.sample(30) == loaded.sample(30)).all()


def test_samples_land_on_the_populations_device():
    buffer = buffer_of(10, shared=False, device="meta")
    buffer.extend(steps(0, 3))
    assert all(value.is_meta for value in buffer.sample([2, 3]).values(True, True))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda b: b.extend(steps(0, 2).exclude("tag")), "tag"),
        (
            lambda b: b.extend(steps(0, 2).set("observation", torch.ones(2, 1, 2, 1))),
            r"observation', \(1,\)",
        ),
        (lambda b: b.extend(steps(0, 2, members=1)), "each of 2 members"),
        (lambda b: b.sample(0), "batch_size must be"),
        (lambda b: b.sample(1.5), "batch_size must be"),
        (lambda b: b.sample(np.array([1, 2, 3])), "or 2 of them"),
        (lambda b: b.attach(Population()), "another population"),
        (lambda b: buffer_of(2, False).write_row(0, b.read_row(0)), "exceed the capacity"),
        (lambda b: buffer_of(5, True).sample(1), "empty"),
        (lambda b: buffer_of(10**13, True).extend(steps(0, 1)), "GiB.*Lower its capacity"),
        (lambda b: ReplayBuffer(5).extend(steps(0, 1)), "Give the ReplayBuffer a population"),
        (lambda b: ReplayBuffer(0), "capacity must be"),
    ],
)
def test_misuse_is_refused_and_loses_nothing(misuse, message):
    buffer = buffer_of(5, shared=False)
    buffer.extend(steps(0, 3))
    with pytest.raises(UsageError, match=message):
        misuse(buffer)
    assert held(buffer) == [[0, 1, 2], [100, 101, 102]]
