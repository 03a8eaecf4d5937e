"""A pytest plugin that installs the device. The benchmarks' workers inherit it."""

import pytest
import torch

from .device import install
from .tensor import NAME

install()


@pytest.fixture
def gpu():
    return torch.device(NAME, 0)
