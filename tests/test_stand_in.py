"""Runs the tests in `stand_in/`, in a process that has that device."""

import pytest

from emulation import needs_emulator, run_pytest


@needs_emulator
@pytest.mark.parametrize("module", ["device", "launches", "trainer", "benchmarks", "self_check"])
def test_on_the_stand_in_device(tmp_path_factory, module):
    pytest.importorskip("triton")
    variables = {"PYTEST_PLUGINS": "stand_in.plugin", "TRITON_INTERPRET": "1"}
    run_pytest(tmp_path_factory.getbasetemp(), f"tests/stand_in/test_{module}.py", **variables)
