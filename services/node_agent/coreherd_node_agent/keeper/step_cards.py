"""Deals a job's cards on one host to the tasks of a step."""

import itertools
from collections.abc import Sequence, Set

from coreherd_shared.gpus import GpuRequest
from coreherd_shared.jobs import Share
from coreherd_shared.wording import counted

Hands = tuple[tuple[int, ...], ...]  # each task's cards


def inherited(job: GpuRequest, share: Share, places: Sequence[int], as_planned: bool) -> Hands:
    """For a step that names no cards. `places` are the job's local ranks whose CPUs it has.

    A share goes with its CPUs, so that steps side by side do not all draw on the first card.
    """
    if as_planned or job.shared:
        return tuple(share.gpus[place] for place in places)
    return _deal([card.index for card in share.cards], len(places), False, job.bind == "none")


def as_asked(
    asked: GpuRequest, job: GpuRequest, share: Share, near: Hands, busy: Set[int]
) -> Hands | None:
    """`near` is what it would inherit. None while other steps have the cards. Raises ValueError."""
    tasks, held = len(near), [card.index for card in share.cards]
    wanted = asked.count * tasks if asked.per == "task" else asked.count
    if job.shared and asked.per == "task" and asked.count == 1:
        return near
    if wanted > len(held):
        needed = counted(wanted, "GPU")
        raise ValueError(f"the step needs {needed} on {share.host}, where its job has {len(held)}")
    preferred = dict.fromkeys([*(index for hand in near for index in hand), *held])
    free = [index for index in preferred if job.shared or index not in busy]
    if len(free) < wanted:
        return None
    return _deal(free[:wanted], tasks, job.shared, asked.bind == "none")


def _deal(cards: Sequence[int], tasks: int, one_each: bool, all_each: bool) -> Hands:
    """Evenly and in order; with fewer cards than tasks, neighbours have the same."""
    starts = [task * len(cards) // tasks for task in range(tasks + 1)]
    hands = (cards[start : max(end, start + 1)] for start, end in itertools.pairwise(starts))
    return tuple(tuple(hand[:1] if one_each else cards if all_each else hand) for hand in hands)
