"""Imports the named packages in order, and has each work on four threads. Prints the OpenMP
runtimes that are loaded, and how many threads had been added after each."""

import importlib
import json
import os
import sys
import time
from pathlib import Path

THREADS = 4


def kernstamp(ks):
    ks.embedding_bag([[1.0] * 8], [0] * 40_000, list(range(0, 40_001, 10)), threads=THREADS)


def torch(torch):
    torch.ones(1 << 20).add_(1)


def threads():
    time.sleep(0.2)  # A thread stays listed for a moment after it is joined.
    return {path.name for path in Path("/proc/self/task").iterdir()}


sys.path += filter(None, [os.environ.get("EXTRA_SITE")])
modules = {name: importlib.import_module(name) for name in sys.argv[1:]}
if "torch" in modules:
    modules["torch"].set_num_threads(THREADS)
before, added, workers = threads(), set(), []
for name, module in modules.items():
    globals()[name](module)
    added |= threads() - before
    workers.append(len(added))
maps = Path("/proc/self/maps").read_text().splitlines()
runtimes = {line.split(None, 5)[5] for line in maps if "/libgomp" in line}
print(json.dumps({"runtimes": sorted(runtimes), "workers": workers}))
