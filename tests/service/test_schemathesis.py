"""Requests generated from the OpenAPI document get no 5xx, and replies that match it."""

import subprocess
import sys
from pathlib import Path

from tests.service.harness import TINY, TOKEN, Service, clean_environment, pictures, zipped


def test_schemathesis_finds_no_fault(backend, tmp_path):
    with Service(tmp_path, backend) as service:
        (worker,) = service.start()
        # Real names let generated requests get past the 404s.
        service.add_dataset("real", zipped(pictures()))
        job = service.wait(service.submit(dataset="real"))["id"]
        study = service.call("POST", "/v1/studies", 201, json={"base": TINY, "seeds": [0, 1]})["id"]
        # What it submits must not run: that could be anything, a download included.
        worker.terminate()
        worker.wait()
        (tmp_path / "schemathesis.toml").write_text(
            f'[[operations]]\ninclude-method = "GET"\ninclude-path-regex = "^/v1/jobs/"\n'
            f'parameters = {{ "path.id" = "{job}" }}\n'
            f'[[operations]]\ninclude-method = "GET"\ninclude-path-regex = "^/v1/studies/"\n'
            f'parameters = {{ "path.id" = "{study}" }}\n'
            f'[[operations]]\ninclude-path-regex = "png$"\ninclude-tag = "datasets"\n'
            f'parameters = {{ "path.name" = "real" }}\n'
        )
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {TOKEN}", "--generation-deterministic"),
            *(
                "--checks",
                "not_a_server_error,response_schema_conformance,content_type_conformance",
            ),
            *("--phases", "examples,fuzzing", "--max-examples", "15"),
            *("--suppress-health-check", "all", "--request-timeout", "60"),
        ]
        run = subprocess.run(
            command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True
        )
        assert run.returncode == 0, run.stdout + run.stderr
        assert "Traceback" not in service.logs()
        print(run.stdout)
