import subprocess
import sys

from support.stub import stub_model, wants


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(serve, tmp_path):
    server = serve(stub_model(wants("Yes.", "{}", '""')))
    server.service.warm()
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
    command += [f"{server.url}/openapi.json", "--url", server.url, "--checks", checks, "--seed", "1"]
    command += ["--max-examples", "25", "--phases", "examples,fuzzing", "--suppress-health-check", "all"]
    run = subprocess.run([*command, "--generation-database", "none"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    for route in ("/v1/extract", "/v1/systemone", "/v1/decisions", "/v1/chat/completions", "/v1/responses"):
        labels = {"route": route, "status": "200"}
        assert server.service.metrics.registry.get_sample_value("fieldwise_requests_total", labels)
