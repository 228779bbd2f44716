"""Checks migdeck against a real card, changing nothing: `python3 e2e/python/real_gpu.py PATH/TO/migdeck`.

It needs nvidia-smi, PyTorch and aiohttp, and a GPU 0 with MIG off. Every migdeck command runs with --read-only.
"""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
from typing import Any

import aiohttp

JOB = "import time, torch; x = torch.ones(2 << 30, dtype=torch.uint8, device='cuda'); print(flush=True); time.sleep(60)"


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_board(board: dict[str, Any]) -> None:
    table = " ".join(output("nvidia-smi", "mig", "-i", "0", "-lgip").replace("|", " ").split())
    placements = dict(re.findall(r"ID\s+(\d+) Placements?\s*: (\S+)", output("nvidia-smi", "mig", "-i", "0", "-lgipp")))
    assert len(board["profiles"]) == len(placements) == table.count("MIG ")
    for profile in board["profiles"]:
        row = (
            "MIG {name} {id} {max_instances}/{max_instances} {gib:.2f} No {sms} {decode} {encode}"
            " {copy} {jpeg} {optical_flow} +"
        ).format(gib=profile["memory_mib"] / 1024, **profile, **profile["engines"])
        assert row in table, row
        assert placements[str(profile["id"])] == f"{{{','.join(map(str, profile['starts']))}}}:{profile['size']}"
    print(f"{len(placements)} profiles match nvidia-smi mig -lgip and -lgipp")


async def check_stream(origin: str, token: str) -> None:
    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {token}"}) as client,
        client.ws_connect(f"{origin}/api/v1/stream") as stream,
        asyncio.timeout(120),
    ):
        node = (await stream.receive_json())["nodes"][0]
        print(node["gpus"][0]["name"], "driver", node["driver_version"], "problems:", node["problems"])
        assert node["read_only"] and not node["simulated"]
        check_board(node["gpus"][0]["board"])

        async def until_holds(wanted: bool) -> list[dict[str, Any]]:
            while True:
                for gpu in (await stream.receive_json()).get("gpus", []):
                    holds = [hold for hold in gpu["holds"] if (hold.get("memory_mib") or 0) >= 2048]
                    if gpu["index"] == 0 and bool(holds) == wanted:
                        return holds

        job = await asyncio.create_subprocess_exec(sys.executable, "-c", JOB, stdout=subprocess.DEVNULL)
        (hold,) = await until_holds(True)
        listed = output("nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader").strip()
        print(f"started PID {job.pid}; nvidia-smi lists {listed}; the stream has {hold}")
        assert listed == f"{hold['pid']}, {hold['memory_mib']} MiB"
        job.kill()
        await job.wait()
        await until_holds(False)
        print("the process left the stream when it ended")


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory() as data:
        migdeck = [binary, "--read-only", "--data-dir", data]
        token = output(*migdeck, "token", "create", "check", "--role", "operator").strip()
        with subprocess.Popen([*migdeck, "serve", "--json", "--listen", "0"], stdout=subprocess.PIPE) as daemon:
            try:
                assert daemon.stdout
                asyncio.run(check_stream(json.loads(daemon.stdout.readline())["origin"], token))
                print(output(*migdeck, "status"))
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main(sys.argv[1])
