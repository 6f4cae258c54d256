"""What the benchmarks share. It needs only numpy, so the peers' environment can import it too."""

import argparse
import compileall
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

THREADS = 2
STARFLOW = [sys.executable, "-m", "starflow"]
WORKFLOWS = Path(__file__).parents[1] / "workflows"
# A process inherits its parent's peak memory, so a small one starts each command.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - started} {usage.ru_maxrss}", end="")
sys.exit(bool(status))
"""
Value = TypeVar("Value")
Figures = dict[str, Any]


def lines(path: Path) -> list[str]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return file.read().splitlines()


def rows(path: Path, separator: str | None = "\t") -> list[list[str]]:
    return [line.split(separator) for line in lines(path)]


def save(path: Path, texts: Iterable[str]) -> str:
    path.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
    return str(path)


def generated(entities: int, count: int) -> Path:
    """Entities lie in 100 regions and are of 10 kinds. Each of 20 relations leads to one kind in
    the head's region, and there to member n with odds 1/n. The heads take turns, shuffled."""
    import pyarrow as pa
    import pyarrow.csv

    random, path = np.random.default_rng(0), Path("generated.tsv")
    order = random.permutation(entities)
    plain = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    with path.open("wb") as file:
        for first in range(0, count, 10**6):
            heads = order[np.arange(first, min(first + 10**6, count)) % entities]
            relations = random.integers(20, size=len(heads))
            members = ((entities // 1000 + 1) ** random.random(len(heads))).astype(int) - 1
            tails = members * 1000 + relations % 10 * 100 + heads % 100
            pyarrow.csv.write_csv(pa.table([heads, relations, tails], list("hrt")), file, plain)
    return path


def timed(work: Callable[[], Value], repeats: int = 1) -> tuple[Value, float]:
    """The result, and the least time."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return result, min(times)


def least_time(work: Callable[[], Any], is_self_timed: bool = False) -> float:
    """Quick work is repeated for a fifth of a second, and only slow work is done just once."""
    times: list[float] = []
    started = time.perf_counter()
    while time.perf_counter() - started < (0.2 if times[1:] else 0.6):
        times.append(work() if is_self_timed else timed(work)[1])
    return min(times)


@contextmanager
def server(*command: Any) -> Iterator[tuple[int, int]]:
    """The process id and the port of a command that first prints its address."""
    with subprocess.Popen(map(str, command), stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.pid, int(re.search(r":(\d+)/", process.stderr.readline())[1])
        finally:
            process.terminate()


def measured(*command: Any) -> tuple[str, float, float]:
    """A command's output, its seconds, and its peak memory in MB."""
    words = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words[4:])} failed:\n{done.stdout[-3000:]}")
    out, _, figures = done.stdout.rpartition("\n")
    seconds, memory = map(float, figures.split())
    return out, seconds, memory / (2**20 if sys.platform == "darwin" else 2**10)


def reported(*command: Any) -> Figures:
    """The last line of JSON that a command prints, with the command's peak memory."""
    out, _, memory = measured(*command)
    return json.loads(re.findall(r"(?m)^\{.*\}$", out)[-1]) | {"memory": memory}


def hits_at_10(
    scores: Any, asked: Sequence[tuple[int, int]], known: Sequence[tuple[int, int]] = ()
) -> float:
    """Filtered, with a tie as its middle. `scores` has a row a query; pairs are (query, answer)."""
    scores = np.array(scores, float)
    own = [scores[pair] for pair in asked]
    scores[tuple(np.transpose([*asked, *known]))] = -np.inf
    ranks = [
        1 + (scores[q] > s).sum() + (scores[q] == s).sum() / 2
        for (q, _), s in zip(asked, own, strict=True)
    ]
    return float(np.mean(np.array(ranks) <= 10))


def show(name: str, figures: Figures) -> None:
    short = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in figures.items()}
    print(name, json.dumps(short), flush=True)


def compile_starflow() -> None:
    """As an installer does. Else each command of an editable install may compile it again."""
    for package in filter(None, map(find_spec, ("starflow", "starflow_plugins"))):
        for folder in package.submodule_search_locations or ():
            compileall.compile_dir(folder, quiet=1)


def main(about: str | None, jobs: Mapping[str, Callable[..., None]], **paths: str) -> None:
    """Runs the jobs that the command line names, each in a scratch folder."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(jobs)}")
    for name, meaning in ({"data": "the folder of the data sets"} | paths).items():
        parser.add_argument(f"--{name}", type=lambda path: Path(path).absolute(), help=meaning)
    options = parser.parse_args()
    compile_starflow()
    for name in options.jobs or jobs:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            jobs[name](options)
