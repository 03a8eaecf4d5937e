"""Sums of events that fade with time, for any key at any snapshot, in the memory of the events."""

import torch
from torch import Tensor

# Nothing fades below exp(-25), so that even a product of three is no slow, denormal number.
_FAINTEST = -25.0


def fade(age: Tensor, rate: Tensor) -> Tensor:
    """`[P, C]`: what is left of 1 after each of P ages, at each of C rates."""
    return (age.float()[:, None] * -rate).clamp_(min=_FAINTEST).exp_()


class Decayed:
    """Events in order of key and time, each with the C running sums that it completes.

    Args:
        key: `[E]`, from 0. The events of one key must come in order of time.
        time: `[E]`. Snapshot t spans the times from t up to t + 1.
        rate: `[C]`: an event of age a counts `exp(-rate * a)`.
        amount: `[E, C]`, what each event adds; by default 1.
    """

    def __init__(
        self, key: Tensor, time: Tensor, rate: Tensor, amount: Tensor | None = None
    ) -> None:
        key, self.order = key.long().sort(stable=True)
        self.time, self.rate = time.double()[self.order], rate
        self.length = int(self.time.max()) + 1 if len(key) else 1
        self._sorted = key * self.length + self.time.long()
        self.start = torch.searchsorted(key, torch.arange(int(key[-1]) + 2 if len(key) else 1))
        self.sums = torch.ones(len(key), len(rate)) if amount is None else amount[self.order]
        # A scan by doubling: after each pass, an event holds twice as many of those before it.
        behind, reach = torch.arange(len(key)) - self.start[key], 1
        later = behind.nonzero()[:, 0]
        while len(later):
            self.sums.index_add_(0, later, self.faded(later - reach, self.time[later]))
            reach *= 2
            later = later[behind[later] >= reach]

    def before(self, key: Tensor, snapshot: Tensor) -> tuple[Tensor, Tensor]:
        """The range of places that holds each key's events before the snapshot."""
        end = torch.searchsorted(self._sorted, key * self.length + snapshot.clamp(max=self.length))
        return self.start[key.clamp(max=len(self.start) - 1)], end

    def faded(self, place: Tensor, now: Tensor) -> Tensor:
        """`[P, C]`: what is left at `now` of the sums at these places."""
        return self.sums.index_select(0, place).mul_(fade(now - self.time[place], self.rate))

    def at(self, key: Tensor, snapshot: Tensor) -> Tensor:
        """`[P, C]`: the sums of each key's events before the snapshot, as it starts."""
        begin, end = self.before(key, snapshot)
        some = (end > begin).nonzero()[:, 0]
        out = torch.zeros(len(key), len(self.rate))
        return out.index_copy_(0, some, self.faded(end[some] - 1, snapshot[some]))
