"""The work that the device is given: counted, and kept for replay while a graph captures."""

import contextlib
import dataclasses

import torch


@dataclasses.dataclass
class Tally:
    launches: list = dataclasses.field(default_factory=list)
    synchronisations: list = dataclasses.field(default_factory=list)


class Graph:
    """Runs the captured work again on the same memory. Nothing on the host runs again."""

    def __init__(self):
        self.work, self.overwritten = [], []

    def replay(self):
        launched("graph")
        with torch.no_grad():
            for work in self.work:
                work()


class State:
    tally = Tally()
    capturing = None  # a Graph
    sticky_error = None  # As after an illegal address, all later work in the process raises it.


@contextlib.contextmanager
def counting():
    State.tally = Tally()
    try:
        yield State.tally
    finally:
        State.tally = Tally()


def _check_health():
    if State.sticky_error:
        raise RuntimeError(State.sticky_error)


def launched(name, again=None):
    _check_health()
    State.tally.launches.append(name)
    if State.capturing and again:
        State.capturing.work.append(again)


def about_to_write(tensor):
    if State.capturing:
        memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
        State.capturing.overwritten.append((memory, memory.clone()))


def synchronised(reason):
    _check_health()
    if State.capturing:
        raise RuntimeError(f"{reason} synchronizes with the device, which a capture forbids")
    State.tally.synchronisations.append(reason)


@contextlib.contextmanager
def capture(graph):
    """A real capture runs nothing, so what this one wrote and drew is put back."""
    State.capturing, generator = graph, torch.get_rng_state()
    try:
        yield
    finally:
        State.capturing = None
        torch.set_rng_state(generator)
        while graph.overwritten:
            memory, before = graph.overwritten.pop()
            memory[: len(before)] = before
