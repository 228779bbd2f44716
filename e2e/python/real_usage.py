"""Compares the usage report with the run times of real jobs: `python3 e2e/python/real_usage.py PATH/TO/migdeck`.

It needs root, PyTorch and an otherwise idle GPU 0 with MIG off. The jobs run under the accounts `daemon` and `nobody`, and
the daemon is restarted between them. Every migdeck command runs with --read-only.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from real_gpu import output

# It prints when it got its CUDA context, and then computes or sleeps.
JOB = """
import os, sys, time, torch
x = torch.ones(8192, 8192, device="cuda")
print(time.time(), flush=True)
end = time.time() + float(sys.argv[1])
while time.time() < end:
    (x @ x).sum().item() if sys.argv[2] == "compute" else time.sleep(0.1)
os._exit(0)
"""
# The daemon samples every 2 s, which can shift each start and each end by that much.
TOLERANCE_S = 4


def run_job(user: str, seconds: int, work: str) -> float:
    """Returns how long the job had the GPU."""
    command = [sys.executable, "-c", JOB, str(seconds), work]
    job = subprocess.run(
        command, user=user, cwd="/", env=os.environ | {"HOME": "/tmp"}, check=True, stdout=subprocess.PIPE
    )
    return time.time() - float(job.stdout)


@contextmanager
def running_daemon(migdeck: list[str]) -> Iterator[None]:
    with subprocess.Popen([*migdeck, "serve", "--json", "--listen", "0"], stdout=subprocess.PIPE) as daemon:
        try:
            assert daemon.stdout and daemon.stdout.readline()
            yield
            time.sleep(TOLERANCE_S)
        finally:
            daemon.terminate()


def main(binary: str, options: list[str]) -> None:
    with tempfile.TemporaryDirectory() as data:
        migdeck = [binary, "--read-only", "--data-dir", data, *options]
        ran: dict[str, float] = {}
        for user, seconds, work in [("daemon", 120, "compute"), ("nobody", 80, "sleep")]:
            with running_daemon(migdeck):
                ran[user] = run_job(user, seconds, work)
        print(output(*migdeck, "usage"))
        print(output(*migdeck, "usage", "--by", "gpu", "--csv"))
        rows = {row["name"]: row for row in json.loads(output(*migdeck, "usage", "--json"))["rows"]}
        assert rows.keys() == ran.keys(), rows
        for user, run_time in ran.items():
            occupied = 3600 * rows[user]["occupied_gpu_hours"]
            active = 3600 * rows[user]["active_gpu_hours"]
            print(
                f"{user} ran for {run_time:.1f} s; the report has {occupied:.1f} s occupied and {active:.1f} s active"
            )
            assert abs(occupied - run_time) < TOLERANCE_S


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
