"""The stand-in notices what a GPU would."""

import pytest
import torch

from . import queue


def test_mixed_devices_raise(gpu):
    x = torch.arange(3, device=gpu)
    assert (x + torch.tensor(1)).tolist() == [1, 2, 3]
    for mixed in (lambda: x + torch.ones(3), lambda: torch.ones(3)[x], lambda: x.numpy()):
        with pytest.raises((RuntimeError, TypeError)):
            mixed()


@pytest.mark.parametrize(
    "read",
    [
        lambda x: float(x[0]),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x[[0, 1]],
        lambda x: x.unique(),
        lambda x: torch.ones(2).to(x.device),
        lambda x: x.new_tensor([1.0, 2.0]),
    ],
)
def test_synchronisations_are_counted_and_cannot_be_captured(gpu, read):
    x = torch.ones(2, device=gpu)
    with queue.counting() as tally:
        read(x)
    assert len(tally.synchronisations) == 1
    with pytest.raises(RuntimeError, match="synchronizes"), queue.capture(queue.Graph()):
        read(x)


def test_a_graph_replays_the_devices_work_and_not_the_hosts(gpu):
    total, graph, step = torch.zeros(2, device=gpu), queue.Graph(), [1]
    with queue.capture(graph):
        doubled = 2 * total.add_(step[0])
    assert total.tolist() == [0, 0]
    step[0] = 100
    graph.replay()
    graph.replay()
    assert doubled.tolist() == [4, 4]
