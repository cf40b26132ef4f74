"""Several processes that train one agent, each on experience of its own."""

import torch

from rlkit.distributed.learners.group import LearnerGroup, claim_gpu, find_rank
from rlkit.distributed.learners.roles import Follower, Leader, check_trainer
from rlkit.population.ranges import COUNT, POSITIVE
from rlkit.trainers import Trainer

NAME = "learners"


class Learners:
    """Data-parallel training: the processes that torchrun starts average their gradients.

    Wire each process's trainer alike, but give `Run`, `Log` and evaluations to rank 0 only. Batch
    sizes and envs count per learner, and `total_frames` counts all of them.

    Gradients are averaged before clipping, in rlkit's `Adam`, so an update of your own must step
    that. Each learner's is weighted by its unmasked steps, except in MADDPG and MATD3. Advantages
    are standardised over the joined sample, and observation and reward statistics are pooled after
    each rollout. Modules' buffers and the KL coefficient are averaged. An epoch has the fewest
    updates that any learner would make. If the weights' checksums differ after a batch, rank 0's
    are sent again, with a warning. Envs, noise, replay buffers and priorities stay each one's own.

    If the script has called `init_process_group`, its ranks are used. `train` and `resume` register
    this hook for a config with `learners`, but `build_trainer` does not.

    Args:
        count: How many processes there must be; by default, however many were started. With
            one, the hook does nothing.
        device: If it is "cuda", the GPU of this process's local rank becomes the default one.
            Build the population afterwards.
        timeout: The seconds that a learner waits for one that is alive but silent. Rank 0's
            evaluations and checkpoints must take less.

    Attributes:
        rank: This process's number, from 0.
    """

    def __init__(
        self, count: int | None = None, *, device: str | torch.device = "cpu", timeout: float = 1800
    ) -> None:
        if count is not None:
            COUNT.check("learners", count)
        POSITIVE.check("The learners' timeout", timeout)
        self.rank, self.count = find_rank(count)
        self.timeout = timeout
        if self.count > 1:
            claim_gpu(str(device))

    def register(self, trainer: Trainer) -> None:
        """Join this process's trainer to the others. Returns when every learner has called it."""
        if self.count > 1:
            check_trainer(trainer, self.rank)
            group = LearnerGroup(self.rank, self.count, trainer.population.device, self.timeout)
            trainer.register_module(NAME, (Follower if self.rank else Leader)(trainer, group))


def is_follower(trainer: Trainer) -> bool:
    """Whether this is a learner other than rank 0, which leaves all reporting to that one."""
    return isinstance(trainer.modules.get(NAME), Follower)
