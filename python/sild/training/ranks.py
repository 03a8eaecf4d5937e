"""Joins the process group that torchrun describes in the environment."""

import contextlib
import datetime
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist

# torchrun ends the job as soon as a rank on its machine dies; this bounds the wait for one that
# hangs or is cut off. It must outlast the slowest rank's loading of the data.
_TIMEOUT = datetime.timedelta(minutes=10)


def default_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


@contextlib.contextmanager
def process_group(wanted: str | None) -> Iterator[torch.device]:
    """Yields this process's device: NCCL joins GPUs and Gloo joins CPUs."""
    try:
        device = torch.device(wanted or default_device())
    except RuntimeError:
        raise ValueError(f"--device must be like cpu, cuda or cuda:1, got {wanted!r}") from None
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    if device.type != "cpu":
        index = int(os.environ["LOCAL_RANK"]) if ranks > 1 else device.index or 0
        if index >= torch.get_device_module(device).device_count():
            raise ValueError(
                f"there is no GPU number {index}: pass --device cpu, or use fewer ranks"
            )
        device = torch.device(device.type, index)
        torch.accelerator.set_device_index(index)
    if ranks == 1:
        yield device
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    try:
        yield device
    finally:
        dist.destroy_process_group()
