"""Shares bytes among tensors so that the harm of rounding them is least."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

LEAST_SHARE = 0.98  # of the budget, that a choice should use
RETRIES = 24


class Offer(NamedTuple):
    """One way to write a tensor."""

    size: int
    harm: float


class Step(NamedTuple):
    gain: float  # for each byte
    tensor: int
    offer: int


class Choice(NamedTuple):
    """The better one sorts first."""

    falls_short: bool
    harm: float
    picks: list[int]  # an offer for each tensor
    missed: list[Step]  # for lack of room


def share_out(offers: Sequence[Sequence[Offer]], budget: int) -> list[int]:
    """An index into each tensor's offers, which must rise in size. If nothing fits, the first of each.

    The steps that gain most for a byte come first. That is the best choice but for the last bytes, where a large
    tensor's step may not fit. So the first few that were missed are each tried again, ahead of all others.
    """
    steps = sorted((step for tensor, own in enumerate(offers) for step in _steps(tensor, own)), key=lambda s: -s.gain)
    first = _climb(offers, steps, budget)
    missed = first.missed[:RETRIES]
    best = min([first, *(_climb(offers, [step, *steps], budget) for step in missed)])
    if not best.falls_short:
        return best.picks
    # One large step only displaced another. So the smallest tensors give way instead.
    taken = (Step(0, *pick) for pick in enumerate(first.picks))
    large_first = sorted(taken, key=lambda step: -offers[step.tensor][step.offer].size)
    return min([best, *(_climb(offers, [step, *large_first, *steps], budget) for step in missed)]).picks


def _steps(tensor: int, offers: Sequence[Offer]) -> Iterator[Step]:
    """Along the lower hull of harm against size. The offers above it follow their step, should that not fit."""
    at = 0
    while at < len(offers) - 1:
        here, later = offers[at], range(at + 1, len(offers))
        gains = {index: (here.harm - offers[index].harm) / max(1, offers[index].size - here.size) for index in later}
        best = max(later, key=gains.__getitem__)
        yield from (Step(gains[index], tensor, index) for index in range(at + 1, best + 1) if gains[index] >= 0)
        at = best


def _climb(offers: Sequence[Sequence[Offer]], steps: Sequence[Step], budget: int) -> Choice:
    picks, missed = [0] * len(offers), []
    left = budget - sum(own[0].size for own in offers)
    for step in steps:
        own, at = offers[step.tensor], picks[step.tensor]
        if step.offer <= at or own[step.offer].harm > own[at].harm:
            continue
        if (cost := own[step.offer].size - own[at].size) > left:
            missed.append(step)
        else:
            picks[step.tensor], left = step.offer, left - cost
    harm = sum(own[at].harm for own, at in zip(offers, picks, strict=True))
    return Choice(left > (1 - LEAST_SHARE) * budget, harm, picks, missed)
