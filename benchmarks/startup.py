"""How soon the command answers with help, the list, or an error in a scenario, sweep or kit.

python benchmarks/startup.py [REPEATS]
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

FILES = {
    "good.toml": "[[attack]]\nname = 'lie'",
    "broken.toml": "rounds =",
    "peers.toml": "[federation]\nmode = 'decentralized'\nnodes = 500\n[[attack]]\nname = 'lie'\nnodes = 500",
    "split.toml": "[federation]\nmode = 'decentralized'\nedges = [[0, 1]]\n[[attack]]\nname = 'lie'",
    "sweep.toml": "base = 'good.toml'\n[axes]\ndefence.rule = ['krum', 'medain']\nseed = [0, 1, 2, 3, 4]",
}
CASES = {
    "help": "--help",
    "list": "list",
    "not TOML": "run broken.toml --out run",
    "an attack's option": "run good.toml --out run --set attack.zz=1",
    "an absurd size": "run good.toml --out run --set model.hidden=[1000000000]",
    "a missing data file": "run good.toml --out run --set data.name=absent.csv",
    "500 peers": "run peers.toml --out run",
    "a split graph": "run split.toml --out run",
    "provision": "provision good.toml --out more --set federation.nodes=1000000000",
    "a sweep": "sweep sweep.toml --out run",
    "a kit": "client kits/node-0 --set network.server=nowhere",
}


def timed(arguments, folder):
    """Seconds on the clock and on the CPU, and the exit status."""
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(
        [sys.executable, "-m", "hedgerow", *arguments.split()], cwd=folder, capture_output=True
    )
    return (
        time.perf_counter() - start,
        sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used,
        done.returncode,
    )


def main(repeats):
    with TemporaryDirectory() as folder:
        for name, text in FILES.items():
            Path(folder, name).write_text(text)
        timed("provision good.toml --out kits", folder)
        for case, arguments in CASES.items():
            clock, cpu, statuses = zip(*(timed(arguments, folder) for _ in range(repeats)), strict=True)
            print(f"{case:<20} {median(clock):.2f} s, {median(cpu):.2f} s of CPU, exit {statuses[0]}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
