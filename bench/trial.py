"""One op on one workload: makes each candidate callable, and checks what it returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor, nn

from bench.spec import Case, Context, Function, Op

Run = Callable[[], Sequence[Tensor]]

_TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# A share eps of the ReLUs flips, which moves a gradient by about sqrt(eps) of its norm, and
# by several times that where the gradient is a sum that mostly cancels.
_KINK_TOLERANCE = {
    torch.float64: 1e-7,
    torch.float32: 5e-3,
    torch.float16: 0.15,
    torch.bfloat16: 0.5,
}
# Peers promise no accuracy. This tells another formula from a long float32 sum.
_PEER_TOLERANCE = 1e-2
_CHUNK = 2**20  # elements widened to float64 at a time


class Trial:
    """With `verified`, ours has already passed on these inputs and stands in for float64."""

    def __init__(self, op: Op, context: Context, verified: bool = False) -> None:
        torch.manual_seed(0)
        self.op, self.context, self.verified = op, context, verified
        self.backward = context.workload.backward and not op.self_contained
        self.case = self._with_leaves(op.setup(context))
        self._upstream: list[Tensor] = []

    def _with_leaves(self, case: Case, dtype: torch.dtype | None = None) -> Case:
        inputs = [nn.Parameter(x.detach().to(dtype or x.dtype), self.backward) for x in case.inputs]
        return replace(case, inputs=inputs)

    @property
    def exact(self) -> bool:
        return self.op.exact is not None and not self.verified

    @cached_property
    def answer(self) -> list[Tensor]:
        if self.op.exact and self.exact:
            run = self.prepare(self.op.exact, self._with_leaves(self.case, torch.float64))
        else:
            run = self.prepare(self.op.ours if self.verified else self.op.peers[0].build)
        return [result.detach().clone() if self.op.self_contained else result for result in run()]

    def prepare(self, build: Callable[[Case], Function], case: Case | None = None) -> Run:
        """The call to time. It returns the outputs, then the inputs' gradients."""
        case = case or self.case
        function, inputs = build(case), case.inputs
        upstream: list[Tensor] = []

        def forward() -> list[Tensor]:
            result = function(*inputs)
            outputs = [result] if isinstance(result, Tensor) else result
            return [torch.view_as_real(out) if out.is_complex() else out for out in outputs]

        def both() -> list[Tensor]:
            outputs = forward()
            if not upstream:
                upstream.extend(self._upstream_for(outputs))
            gradients = torch.autograd.grad(outputs, inputs, upstream)
            return [*(out.detach() for out in outputs), *gradients]

        if self.op.self_contained:
            return forward
        return both if self.backward else torch.no_grad()(forward)

    def _upstream_for(self, outputs: list[Tensor]) -> list[Tensor]:
        if not self._upstream:
            std = self.case.upstream_std
            self._upstream = [self.context.randn(*out.shape, std=std) for out in outputs]
        return [g.to(out.dtype) for g, out in zip(self._upstream, outputs, strict=True)]

    def check(self, results: Sequence[Tensor], ours: bool) -> tuple[float, str]:
        """The worst relative error, and a complaint if any is past its tolerance."""
        shapes = [[tuple(x.shape) for x in side] for side in (results, self.answer)]
        if shapes[0] != shapes[1]:
            return math.inf, f"shapes {shapes[0]}, not {shapes[1]}"
        norms = [_norms(*pair) for pair in zip(results, self.answer, strict=True)]
        largest = max(norm for _, norm in norms) or 1.0
        outputs = len(self._upstream) or len(results)
        worst, complaint = 0.0, ""
        for i, (distance, norm) in enumerate(norms):
            # A result that cancels to zero, as a softmax's shift gradient can, has no scale.
            error = distance / (norm if norm > 1e-9 * largest else largest)
            table = _KINK_TOLERANCE if self.op.kinked and i >= outputs else _TOLERANCE
            allowed = self.op.tolerance or table[self.context.dtype]
            promised = ours and not (self.op.torch_parameters and i > outputs)
            if not error <= max(allowed, 0 if promised else _PEER_TOLERANCE):
                what = f"output {i}" if i < outputs else f"gradient {i - outputs}"
                complaint = complaint or f"{what} is off by {error:.1e}"
            worst = max(worst, error) if math.isfinite(error) else math.inf
        return worst, complaint

    def traffic(self) -> tuple[int, int]:
        """Bytes for the floor (each input and output once), and bytes of gathered rows."""
        case, passes = self.case, 2 if self.backward else 1
        if self.op.self_contained:
            return case.other_bytes, case.row_bytes
        outputs = self.answer[: len(self._upstream) or None]
        dense = sum(x.numel() for x in (*case.inputs, *outputs)) * self.context.dtype.itemsize
        return passes * dense + case.other_bytes, passes * case.row_bytes


def _norms(result: Tensor, answer: Tensor) -> tuple[float, float]:
    """|result - answer| and |answer|."""
    squares = answer.new_zeros(2, dtype=torch.float64)
    pieces = (x.detach().reshape(-1).split(_CHUNK) for x in (result, answer))
    for a, b in zip(*pieces, strict=True):
        b = b.double()
        squares += torch.stack([(a - b).square().sum(), b.square().sum()])
    distance, norm = squares.sqrt().tolist()
    return distance, norm
