"""Sums of events that fade with time, for any key at any snapshot, in the memory of the events."""

import torch
from torch import Tensor

# Nothing fades below exp(-25), so that even a product of three is no slow, denormal number.
_FAINTEST = -25.0


def fade(age: Tensor, rate: Tensor) -> Tensor:
    """`[P, C]`: what is left of 1 after each of P ages, at each of C rates."""
    return (age.float()[:, None] * -rate).clamp_(_FAINTEST, 0).exp_()


def expand(begin: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    """The number of its range, and the position, for every position of each range [begin, end)."""
    size = end - begin
    owner = torch.repeat_interleave(size)
    return owner, torch.arange(len(owner)) + (end - size.cumsum(0)).take(owner)


def find(table: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """Which of the keys are in a sorted table, and their places in it."""
    if not len(table):
        return key[:0], key[:0]
    place = torch.searchsorted(table, key).clamp_(max=len(table) - 1)
    found = (table.take(place) == key).nonzero()[:, 0]
    return found, place.take(found)


class Decayed:
    """Events in order of key and time, each with the C running sums that it completes.

    Args:
        key: `[E]`, any integers. The events of one key must come in order of time.
        time: `[E]`. Snapshot t spans the times from t up to t + 1.
        rate: `[C]`: an event of age a counts `exp(-rate * a)` times its amount.
        amounts: `[E]` for each rate. By default every amount is 1.
    """

    def __init__(
        self, key: Tensor, time: Tensor, rate: Tensor, amounts: list[Tensor] | None = None
    ) -> None:
        key, self.order = key.long().sort(stable=True)
        self.keys, number, count = key.unique_consecutive(return_inverse=True, return_counts=True)
        self.start = torch.cat([count.new_zeros(1), count.cumsum(0)])  # of each key's events
        self.time, self.rate = time.double().take(self.order), rate
        self._length = int(self.time.max()) + 1 if len(key) else 1
        self._sorted = number * self._length + self.time.long()
        self.sums = torch.ones(len(key), len(rate))
        for column, amount in enumerate(amounts or ()):
            self.sums[:, column] = amount.take(self.order)
        self._accumulate(torch.arange(len(key)) - self.start.take(number))

    def _accumulate(self, behind: Tensor) -> None:
        """A scan in two sweeps, as a Fenwick tree is built and read. `behind` counts the events of
        the same key before each. Each event's sum is added to twice on average."""
        held = behind + 1
        reach, later, levels = 1, (held % 2 == 0).nonzero()[:, 0], []
        while len(later):  # An event comes to hold as many as the lowest set bit of `held`.
            self._add(later, reach)
            levels.append(later)
            reach *= 2
            later = later[held.take(later) % (2 * reach) == 0]
        for later in reversed([torch.arange(len(held)), *levels[:-1]] if levels else []):
            reach //= 2
            own = held.take(later)
            self._add(later[(own % (2 * reach) == reach) & (own > reach)], reach)

    def _add(self, later: Tensor, reach: int) -> None:
        self.sums.index_add_(0, later, self.faded(later - reach, self.time.take(later)))

    def before(self, key: Tensor, snapshot: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Which keys have events before their snapshot, and the range of places of those."""
        found, number = find(self.keys, key)
        begin, end, now = self.start.take(number), self.start.take(number + 1), snapshot.take(found)
        cut = (self.time.take(end - 1) >= now).nonzero()[:, 0]
        end[cut] = torch.searchsorted(self._sorted, number.take(cut) * self._length + now.take(cut))
        some = (end > begin).nonzero()[:, 0]
        return found.take(some), begin.take(some), end.take(some)

    def faded(self, place: Tensor, now: Tensor) -> Tensor:
        """`[P, C]`: what is left at `now` of the sums at these places."""
        return self.sums.index_select(0, place).mul_(fade(now - self.time.take(place), self.rate))

    def at(self, key: Tensor, snapshot: Tensor) -> Tensor:
        """`[P, C]`: the sums of each key's events before the snapshot, as it starts."""
        found, _, end = self.before(key, snapshot)
        out = torch.zeros(len(key), len(self.rate))
        return out.index_copy_(0, found, self.faded(end - 1, snapshot.take(found)))
