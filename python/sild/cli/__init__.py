"""The `sild` command."""

import contextlib
import os
import runpy
import sys
from collections.abc import Sequence

from .parser import build_parser


def main(argv: Sequence[str] | None = None) -> None:
    # Huge pages for torch's large CPU tensors, whose page faults can otherwise be half of a step.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    arguments = build_parser().parse_args(argv)
    try:
        for file in arguments.imports:
            runpy.run_path(file)
        with contextlib.ExitStack() as stack:
            if "device" in arguments:
                from ..training.ranks import process_group

                arguments.device = stack.enter_context(process_group(arguments.device))
            arguments.run(arguments)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, ModuleNotFoundError) as error:
        sys.exit(f"sild: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
