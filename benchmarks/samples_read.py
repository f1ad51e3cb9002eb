"""Accuracy against samples read, for AMU and for `--method balanced`, with the time of each whole command.

    python benchmarks/samples_read.py CIFAR100_FOLDER OUT [RUN ...]

Finished runs are kept. The figure, OUT/samples-read.svg, has those of seed 0.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from amu.evaluation import Results
from amu.evaluation.figures import COLOURS, STYLE, as_file
from amu.learner.runs.folder import RunFolder

RUNS = {
    **{f"balanced-{seed}": f"--method balanced --seed {seed}" for seed in range(3)},
    "amu": "",
    "balanced-as-amu": "--method balanced --sample-budget {share}",
}


def total(results: Results, key: str) -> float:
    return sum(getattr(task, key) for task in results.tasks)


@rc_context(STYLE)
def draw(runs: list[Results]) -> bytes:
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    for (method, kind), colour in zip([("balanced", "cnn"), ("amu", "nme"), ("amu", "cnn")], COLOURS, strict=False):
        own = [run for run in runs if (run.settings["method"], run.settings["seed"]) == (method, 0)]
        points = sorted((total(run, "samples_read"), run.average_accuracy[kind]) for run in own)
        axes.plot(*zip(*points, strict=True), "o-", color=colour, label=f"{method}, {kind.upper()}")
        for point in points:
            axes.annotate(f"{point[1]:.1f}", point, (6, -10), textcoords="offset points", color=colour, fontsize=8)
    axes.set(xlabel="Samples read from the long-term memory", ylabel="Average incremental accuracy (%)")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.margins(0.08, 0.12)
    axes.legend(loc="lower right")
    return as_file(figure, "svg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("out", type=Path)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    options = parser.parse_args()
    for name in options.runs:
        plain = RunFolder(options.out / "amu").read_results()
        share = int(total(plain, "samples_read") // (len(plain.tasks) - 1)) if plain else "unknown"
        command = [Path(sys.executable).with_name("amu"), "run", options.data, "--out", options.out / name]
        started = time.perf_counter()
        subprocess.run([*command, *RUNS[name].format(share=share).split()], check=True, stdout=subprocess.DEVNULL)
        seconds, results = time.perf_counter() - started, RunFolder(options.out / name).read_results()
        assert results
        print(
            f"{name}: CNN {results.average_accuracy['cnn']:.2f}, NME {results.average_accuracy['nme']:.2f},",
            f"{seconds:.0f} s, {total(results, 'train_images'):,} trained, {total(results, 'samples_read'):,} read,",
            f"waiting {total(results, 'wait_seconds') / total(results, 'train_seconds'):.2%} of training",
            flush=True,
        )
    finished = [found for name in RUNS if (found := RunFolder(options.out / name).read_results()) and found.complete]
    (options.out / "samples-read.svg").write_bytes(draw(finished))


if __name__ == "__main__":
    main()
