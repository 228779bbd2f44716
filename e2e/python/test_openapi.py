"""schemathesis sends what the OpenAPI description allows, and what it doesn't, to a demo on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

MIGDECK = Path(os.environ.get("MIGDECK_BUILD", Path(__file__).parents[2] / "target/debug")) / "migdeck"
CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance,ignored_auth"


def test_no_request_gets_a_server_error_or_an_answer_that_is_not_described(tmp_path):
    migdeck = [MIGDECK, "--data-dir", tmp_path, "--config", os.devnull]
    demo = [*migdeck, "demo", "--calm", "--json", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(demo, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as daemon:
        try:
            origin = json.loads(daemon.stdout.readline())["origin"]
            # It must not be among the names that get tried, or it would be revoked half way.
            create = [*migdeck, "token", "create", "kept-through-the-run", "--role", "admin"]
            token = subprocess.check_output(create, text=True).strip()
            run = subprocess.run(
                [
                    Path(sys.executable).with_name("schemathesis"),
                    "run",
                    f"{origin}/api/v1/openapi.json",
                    *("--header", f"Authorization: Bearer {token}"),
                    *("--checks", CHECKS),
                    *("--phases", "examples,coverage,fuzzing"),
                    *("--max-examples", os.environ.get("MIGDECK_API_EXAMPLES", "100")),
                    *("--max-redirects", "0"),
                    *("--seed", "1"),
                    *("--generation-database", "none"),
                ],
                cwd=tmp_path,
                env={"NO_PROXY": "*", "PYTHONDONTWRITEBYTECODE": "1"},
                capture_output=True,
                text=True,
                check=False,
            )
        finally:
            daemon.terminate()
    print(run.stdout)
    assert run.returncode == 0, run.stderr
