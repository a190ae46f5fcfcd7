"""The variables that show a task its own cards, and hold it to its part of a shared one."""

from collections.abc import Mapping

from coreherd_node_agent.gpu.mps_control import PIPE_VARIABLE
from coreherd_shared.assignments import Assignment
from coreherd_shared.gpus import WHOLE

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_THREAD_LIMIT = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
_MEMORY_LIMIT = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
GPU_VARIABLES = (_VISIBLE, PIPE_VARIABLE, _THREAD_LIMIT, _MEMORY_LIMIT)


def gpu_variables(
    assignment: Assignment, local_rank: int | None, pipes: Mapping[str, str]
) -> dict[str, str]:
    """A `local_rank` of None is a script. `pipes` has each shared card's MPS folder, by UUID."""
    share, asked = assignment.share, assignment.request.gpus
    cards = {card.index: card for card in share.cards}
    shared = asked is not None and asked.shared
    # A process talks to one daemon, so a script that shares cards counts as the first rank.
    own = tuple(cards) if local_rank is None and not shared else share.gpus_of(local_rank or 0)
    # UUIDs mean the same whatever CUDA_DEVICE_ORDER says, and to MPS, which renumbers cards.
    found = {_VISIBLE: ",".join(cards[index].uuid for index in own)}
    if not (asked and shared and own):
        return found
    card = cards[own[0]]
    if card.uuid in pipes:
        found[PIPE_VARIABLE] = pipes[card.uuid]
    # MPS limits each process by itself.
    parts = max(card.parts, share.gpus.count(own))
    if asked.share < WHOLE:
        found[_THREAD_LIMIT] = f"{asked.share // parts or asked.share * 100 // parts / 100:g}"
    if card.memory_limit:
        # Both the daemon and the task see just this card, so it is number 0.
        found[_MEMORY_LIMIT] = f"0={max(1, card.memory_limit // parts // 2**20)}MB"
    return found
