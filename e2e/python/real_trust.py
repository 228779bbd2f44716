"""Checks the page, status, the bundle and the self-test's refusal on a real card, changing nothing.

Run `python3 e2e/python/real_trust.py PATH/TO/migdeck`. It needs nvidia-smi. Every migdeck command runs with --read-only.
"""

import getpass
import json
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

MIG_MINORS = Path("/proc/driver/nvidia-caps/mig-minors")


def run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=False)


def query(field: str) -> str:
    return run("nvidia-smi", "-i", "0", f"--query-gpu={field}", "--format=csv,noheader").stdout.strip()


def check_page(origin: str) -> None:
    with urllib.request.urlopen(origin) as response:
        assert "migdeck" in response.read().decode()
    print("the page is served")


def check_status(migdeck: list[str]) -> None:
    status = run(*migdeck, "status")
    print(status.stdout, status.stderr)
    assert status.returncode == 0 and "read-only" in status.stdout
    assert f"PCI {query('pci.bus_id')}" in status.stdout


def check_selftest_refuses(migdeck: list[str]) -> None:
    selftest = run(*migdeck, "selftest", "--gpu", "0")
    print(selftest.stderr)
    assert selftest.returncode == 1 and "migdeck is read-only" in selftest.stderr


def check_minors(gpu: dict[str, Any]) -> None:
    lines = re.findall(
        rf"^gpu{gpu['identity']['minor']}/gi(\d+)(?:/ci(\d+))?/access (\d+)$", MIG_MINORS.read_text(), re.MULTILINE
    )
    expected = [{"minor": int(minor), "gi": int(gi), "ci": int(ci) if ci else None} for gi, ci, minor in lines]
    assert expected and gpu["capability_minors"] == expected
    print(f"{len(expected)} capability minors match {MIG_MINORS}, from {expected[0]} to {expected[-1]}")


def check_bundle(migdeck: list[str], path: Path) -> None:
    doctor = run(*migdeck, "doctor", "--bundle", str(path))
    print(doctor.stdout, doctor.stderr)
    with tarfile.open(path) as archive:
        archive.extractall(path.parent, filter="data")
    texts = {file.name: file.read_text() for file in (path.parent / "migdeck-bundle").iterdir()}
    for private in [getpass.getuser(), socket.gethostname()]:
        assert not re.search(rf"\b{re.escape(private)}\b", "".join(texts.values())), private
    assert json.loads(texts["versions.json"])["driver"] == query("driver_version")
    gpu = json.loads(texts["driver.json"])["gpus"][0]
    print(sorted(texts), gpu["identity"], "recovery action:", gpu["recovery_action"])
    assert gpu["identity"]["uuid"] == query("uuid") and gpu["profiles"]
    check_minors(gpu)


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory() as data:
        migdeck = [binary, "--read-only", "--data-dir", data]
        check_selftest_refuses(migdeck)
        check_status(migdeck)
        with subprocess.Popen([*migdeck, "serve", "--json", "--listen", "0"], stdout=subprocess.PIPE) as daemon:
            try:
                assert daemon.stdout
                check_page(json.loads(daemon.stdout.readline())["origin"])
                check_selftest_refuses(migdeck)
                check_bundle(migdeck, Path(data) / "bundle.tar.gz")
            finally:
                daemon.terminate()


if __name__ == "__main__":
    main(sys.argv[1])
