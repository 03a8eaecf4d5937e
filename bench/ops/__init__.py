"""Every module here lists its benchmarks as `OPS`; see `bench.spec.Op`."""

import importlib
import pkgutil

from bench.spec import Op
from bench.workloads import matches

OPS: dict[str, Op] = {
    op.name: op
    for module in pkgutil.iter_modules(__path__)
    for op in importlib.import_module(f"{__name__}.{module.name}").OPS
}


def select(patterns: list[str]) -> list[Op]:
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in OPS):
            raise ValueError(f"no op matches {pattern!r}; the ops are {', '.join(OPS)}")
    return [op for op in OPS.values() if matches(op.name, patterns)]
