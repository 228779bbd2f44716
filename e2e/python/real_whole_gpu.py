"""Leases a real GPU whole: `python3 e2e/python/real_whole_gpu.py PATH/TO/migdeck`.

It needs PyTorch, and one idle GPU with MIG off. Every migdeck command runs with --read-only.
"""

import json
import subprocess
import sys
import tempfile

from real_gpu import output
from real_usage import running_daemon

# It prints its GPU's UUID and when it began, and later when it ended.
JOB = """
import time, torch
began = time.time()
x = torch.ones(4096, 4096, device="cuda")
print(torch.cuda.get_device_properties(0).uuid, began, flush=True)
while time.time() < began + 10:
    assert (x @ x)[0, 0].item() == 4096
print(time.time())
"""


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory() as data:
        migdeck = [binary, "--read-only", "--on-demand", "all", "--data-dir", data]
        command = [*migdeck, "run", "--gpus", "1", "--", sys.executable, "-c", JOB]
        with running_daemon(migdeck), subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as first:
            assert first.stdout
            uuid, _ = first.stdout.readline().split()
            (lease,) = json.loads(output(*migdeck, "leases", "--json"))["leases"]
            assert lease["uuid"] == f"GPU-{uuid}", lease
            _, second_began, _ = output(*command).split()
            first_ended = float(first.stdout.readline())
            assert first.wait() == 0 and first_ended < float(second_began)
            print(f"the second job began {float(second_began) - first_ended:.1f} s after the first had ended")


if __name__ == "__main__":
    main(sys.argv[1])
