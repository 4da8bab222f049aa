"""`python -m benchmarks [NAME ...]` runs the named benchmarks, or all of them."""

import sys
from importlib import import_module

NAMES = (
    "interfaces",
    "throughput",
    "evaluation",
    "sweep",
    "intervals",
    "set_bound",
    "networks",
    "half_precision",
    "certificates",
    "scaling",
    "calibration",
    "ranking",
    "estimates",
)

for name in sys.argv[1:] or NAMES:
    print(f"\n== {name} ==", flush=True)
    if name == "gpu":
        import_module("benchmarks.throughput").main("cuda")
    elif name in NAMES:
        import_module(f"benchmarks.{name}").main()
    else:
        sys.exit(f"unknown benchmark {name!r}; choose from {', '.join(NAMES)} and gpu")
