"""Checks the device that is here against the CPU, and times every kind of work on it.

An accelerator gets BERT-base's size, and a CPU a small one. PyTorch is timed too if it is
installed. The file is written after each check, and a check that fails stops no other.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.common import write_json


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("out", type=Path, help="a JSON file")
    parser.add_argument("--minutes", type=float, default=7.5, help="after that, no check starts")
    parser.add_argument("--only", nargs="+", metavar="CHECK", help="names from the result file")
    flags, start = parser.parse_args(), time.monotonic()
    os.environ.update(
        XLA_PYTHON_CLIENT_PREALLOCATE="false",  # PyTorch shares the device.
        JAX_ENABLE_COMPILATION_CACHE="false",
        DADEE_FEATURE_CACHE_MB="0",
        HF_HUB_OFFLINE="1",
    )
    import jax

    from benchmarks.accelerator.checks import Checks
    from benchmarks.accelerator.random_models import BASE, LEAVING, SMALL
    from benchmarks.speed.ours import Machine

    if unknown := set(flags.only or ()) - set(Checks.NAMES):
        parser.error(f"There is no check {min(unknown)}. Choose from: {', '.join(Checks.NAMES)}.")
    size, machine = SMALL if jax.default_backend() == "cpu" else BASE, Machine().describe()
    report = {"machine": machine | {"jax": jax.__version__, "count": jax.local_device_count()}}
    report["size"] = size._asdict() | {"share_leaving_at_each_exit": LEAVING}
    with tempfile.TemporaryDirectory() as folder:
        checks = Checks(Path(folder), size, machine["gflops"])
        for name in flags.only or Checks.NAMES:
            report[name] = {"passed": False, "error": f"Out of time. Run it with --only {name}."}
            if time.monotonic() - start < 60 * flags.minutes:
                try:
                    report[name] = {"passed": True} | getattr(checks, name)()
                except Exception:
                    report[name]["error"] = traceback.format_exc()
            report[name]["finished_after_seconds"] = round(time.monotonic() - start)
            print(name, report[name], flush=True)
            write_json(flags.out, report)
    sys.exit(not all(part.get("passed", True) for part in report.values()))


if __name__ == "__main__":
    main()
