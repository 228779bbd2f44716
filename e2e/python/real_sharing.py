"""Checks MPS and the probe on a real card, changing no setting: `python3 e2e/python/real_sharing.py PATH/TO/migdeck`.

It needs root, PyTorch, nvidia-cuda-mps-control and an idle GPU 0 with MIG off. Every command runs with --read-only.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

STEADY = """
import sys, torch
x = torch.ones(2 << 30, dtype=torch.uint8, device="cuda")
print("SMs", torch.cuda.get_device_properties(0).multi_processor_count, flush=True)
sys.stdin.readline()
print("sum", int(x[:1000].sum()))
"""
GREEDY = """
import torch
x = torch.ones(1 << 30, dtype=torch.uint8, device="cuda")
print("1 GiB fits", flush=True)
torch.ones(6 << 30, dtype=torch.uint8, device="cuda")
"""


def mps_programs() -> list[str]:
    lines = (path.read_bytes() for path in Path("/proc").glob("[0-9]*/cmdline") if path.exists())
    return [line.decode() for line in lines if b"nvidia-cuda-mps" in line.split(b"\0")[0]]


def check_limit(migdeck: list[str]) -> None:
    job = [*migdeck, "run", "--memory", "4Gi", "--", sys.executable, "-c"]
    with subprocess.Popen([*job, STEADY], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as steady:
        assert steady.stdout
        print(steady.stdout.readline(), mps_programs())
        assert any("mps-server" in program for program in mps_programs())
        greedy = subprocess.run([*job, GREEDY], capture_output=True, text=True, check=False)
        print(greedy.stdout, greedy.stderr[-500:])
        assert greedy.returncode == 1 and "1 GiB fits" in greedy.stdout and "out of memory" in greedy.stderr
        assert steady.communicate("\n")[0] == "sum 1000\n" and steady.returncode == 0


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory() as data:
        migdeck = [binary, "--read-only", "--trust-process-list", "--on-demand", "0", "--data-dir", data]
        subprocess.run([*migdeck, "gpu", "0", "share", "mps", "--seats", "2"], check=True)
        check_limit(migdeck)
        assert not mps_programs()
        subprocess.run([*migdeck, "probe"], check=True)
        assert not mps_programs()
        print("nothing of MPS is left")


if __name__ == "__main__":
    main(sys.argv[1])
