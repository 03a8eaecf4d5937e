"""The command line."""

import argparse
import math
import random
import sys
import time
from dataclasses import fields, replace
from pathlib import Path

from bench import files, first_use, plot, report, workloads
from bench.results import Results
from bench.settings import Settings

_COMMANDS = ("run", "first-use", "tune", "threads", "report", "compare")


def _shape(text: str) -> dict[str, int | str]:
    shape: dict[str, int | str] = {}
    for item in text.split(","):
        key, _, value = item.strip().partition("=")
        least = {"classes": 0, "samples": 2}.get(key, 1)
        if key == "degrees" and value in workloads.DEGREES:
            shape[key] = value
        elif key in workloads.SHAPE_KEYS and value.isdecimal() and int(value) >= least:
            shape[key] = int(value)
        else:
            raise argparse.ArgumentTypeError(f"{item!r} is not one of: {_SHAPE_HELP}")
    return shape


def _positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return int(text)


def _absolute(text: str) -> str:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return str(Path(text).absolute())


_SHAPE_HELP = (
    f"{'=N, '.join(workloads.SHAPE_KEYS)}=N (0 for links), degrees={'|'.join(workloads.DEGREES)}"
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench")
    commands = parser.add_subparsers(dest="command")
    run = commands.add_parser(
        "run",
        help="time each op beside its peers (the default)",
        description="Times each op beside its peers; by default a quick run on small shapes.",
        epilog="Other commands: first-use, tune, threads, report, compare.",
    )
    first = commands.add_parser("first-use", help="import and first-call times")
    tune = commands.add_parser("tune", help="sweep the GPU kernels' constants, and print the best")
    tune.add_argument("--build", type=Path, metavar="DIR", help="CMake's, for the CUDA constants")
    tune.add_argument("--constant", dest="constants", metavar="NAME", nargs="+", default=[])
    tune.add_argument("--device", default="cuda")
    threads = commands.add_parser("threads", help="the CPU kernels on 1, 2, 4 ... threads")
    threads.add_argument("--op", dest="ops", metavar="NAME", nargs="+", default=[])
    for command in (tune, threads):
        command.add_argument("--scale", type=_positive, default=1.0, help="of the papers' sizes")
    saved = commands.add_parser("report", help="tables and the plot from saved runs, merged")
    compare = commands.add_parser("compare", help="our times in two saved runs")
    saved.add_argument("files", type=Path, nargs="+")
    saved.add_argument("--plot", type=Path, metavar="PNG")
    compare.add_argument("files", type=Path, nargs=2)
    for command in (run, first, saved, compare):
        command.add_argument("--markdown", action="store_true", help="print Markdown tables")
    for command in (run, first):
        add = command.add_argument
        add("--op", dest="ops", metavar="NAME", action="extend", nargs="+", help="names or globs")
        add("--device", help="cpu, cuda or cuda:N (default: the CPU and the GPU, if there is one)")
        add("--out", metavar="JSON", help="default: bench-results/<date and time>.json")

    add = run.add_argument
    add("--full", action="store_true", help="the papers' sizes, and the real graphs")
    add("--workload", dest="workloads", metavar="NAME", action="extend", nargs="+", help="or globs")
    add("--data", type=_absolute, metavar="DIR", help="real graphs (default: $SILD_DATA)")
    add("--shape", type=_shape, metavar="KEY=N,...", help=f"your own sizes: {_SHAPE_HELP}")
    add("--graph", type=_absolute, metavar="FILE", help=f"your own graph: {files.FORMAT}")
    add("--wide", action="store_true", help="random shapes, degrees and dtypes")
    add("--seed", type=int, help="for --wide (default: a fresh one)")
    add("--cases", type=int, help="for --wide: shapes for each op (default: 4)")
    add("--scale", type=_positive, help="multiplies the nodes and edges of generated graphs")
    add("--dtype", choices=("float32", "float64", "float16", "bfloat16"))
    add("--forward-only", action="store_true")
    add("--ours-only", action="store_true", help="run no peers")
    add(
        "--compile",
        choices=("none", "few", "generated", "all"),
        help="where compiled peers run (default: few; with --full, all)",
    )
    add(
        "--pages",
        choices=("default", "huge", "both"),
        help="CPU: THP_MEM_ALLOC_ENABLE unset, set, or both (default: huge)",
    )
    add("--seconds", type=_positive, help="time for each candidate's rounds")
    add("--jobs", type=_count, help="workers that compile side by side, and pause to time in turn")
    add("--memory-gb", type=_positive, help="CPU memory to allow (default: what is free)")
    return parser


def _settings(args: argparse.Namespace) -> Settings:
    given = {f.name: getattr(args, f.name, None) for f in fields(Settings)}
    defaults = Settings(compile="all", seconds=0.4) if given["full"] else Settings()
    settings = replace(defaults, **{k: v for k, v in given.items() if v is not None})
    out = Path(args.out or time.strftime("bench-results/%Y%m%d-%H%M%S.json"))
    data = settings.data and str(Path(settings.data).absolute())
    settings = replace(settings, out=str(out.absolute()), data=data)
    if getattr(args, "wide", False):
        if settings.shape or settings.graph:
            raise ValueError("--wide draws its own shapes; drop --shape and --graph")
        seed = random.randrange(10**6) if args.seed is None else args.seed
        print(f"Drawing shapes with --seed {seed}", file=sys.stderr)
        settings = replace(settings, seed=seed)
    elif given["seed"] is not None or given["cases"] is not None:
        raise ValueError("--seed and --cases need --wide")
    if settings.graph:
        if fixed := settings.shape.keys() & {"nodes", "edges", "timestamps", "degrees"}:
            raise ValueError(f"--graph decides {', '.join(sorted(fixed))}; drop that from --shape")
        files.read_edge_list(Path(settings.graph))
    return settings


def _measure(args: argparse.Namespace) -> Path:
    """Runs and saves. Only this needs torch, so saved runs can be read anywhere."""
    settings = _settings(args)

    import torch

    from bench import machine, ops, session, workers

    present = machine.devices()
    if args.device and args.device not in present:
        raise ValueError(f"no device {args.device!r} here; there is {', '.join(present)}")
    if not any(session.jobs(replace(settings, jobs=1))):
        names = dict.fromkeys(w.name for w in workloads.select(replace(settings, workloads=[])))
        raise ValueError(f"nothing to run for these ops; the workloads are {', '.join(names)}")
    path, results = Path(settings.out), Results()
    results.save(path)
    for device in [args.device] if args.device else present[:2]:
        settings = replace(settings, device=device)
        if args.command == "first-use":
            results.machines[device] = machine.describe(torch.device(device))
            for op in ops.select(settings.ops):
                results.first_use.append(first_use.measure(settings, op.name))
                results.save(path)
        else:
            pages = (
                (args.pages or "huge") if (device, sys.platform) == ("cpu", "linux") else "default"
            )
            if pages != "default":
                workers.run(settings, huge_pages=True)
            if pages != "huge" or not settings.ours_only:
                workers.run(replace(settings, peers=pages != "huge"), huge_pages=False)
    return path


def main(argv: list[str]) -> int:
    parser = _parser()
    args = parser.parse_args(argv if argv and argv[0] in _COMMANDS else ["run", *argv])
    try:
        if args.command in ("tune", "threads"):
            from bench import sweeps

            if args.command == "threads":
                sweeps.threads(args.ops, args.scale)
                return 0
            return int(not sweeps.tune(args.constants, args.build, args.device, args.scale))
        if args.command == "compare":
            before, after = map(Results.load, args.files)
            print(report.compare(before, after, args.markdown))
            return 0
        if args.command == "report":
            results, picture = Results.load(*args.files), args.plot
        else:
            path = _measure(args)
            results, picture = Results.load(path), path.with_suffix(".png")
            print(f"Saved {path}", file=sys.stderr)
    except ValueError as error:
        parser.exit(2, f"error: {error}\n")
    print(report.render(results, args.markdown))
    if picture and plot.draw(results, picture):
        print(f"Saved {picture}", file=sys.stderr)
    return int(any(row.fails_run for row in results.rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
