"""`python -m sild_kernels` on the GPU path."""

from sild_kernels.__main__ import main


def test_every_op_matches_its_reference(gpu, capsys):
    assert main(["--device", str(gpu), "--nodes", "12"]) == 0
    assert "sparse: cuda, dense: triton" in capsys.readouterr().out
