"""The manual's web service, behind a real server."""

import http.client
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[1] / "docs" / "deploy.md"


def test_it_answers_several_clients_and_refuses_bad_input(cli, tmp_path):
    pytest.importorskip("waitress")
    cli("export", "checkpoint=mlstm-sentiment-general", "format=onnx", f"output={tmp_path / 'model.onnx'}")
    (tmp_path / "service.py").write_text(
        re.search(r"# service\.py\n(.*?)```", PAGE.read_text("utf-8"), re.S)[1]
    )
    command = [sys.executable, "-m", "waitress", "--listen=127.0.0.1:0", "service:app"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(
                found[1] for line in server.stderr if (found := re.search(r"Serving on .*:(\d+)", line))
            )

            def ask(texts):
                connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=60)
                connection.request(
                    "POST", "/predict", json.dumps({"texts": texts}), {"Content-Type": "application/json"}
                )
                response = connection.getresponse()
                return response.status, json.load(response)

            with ThreadPoolExecutor(4) as clients:
                answers = list(clients.map(ask, [["Worth every minute.", ""], ["A tedious mess."]] * 4))
            predictions = [[row["prediction"] for row in rows] for _, rows in answers]
            assert predictions == [["positive", None], ["negative"]] * 4
            status, answer = ask([["a", "pair"]])
            assert status == 400 and answer["error"]
        finally:
            server.kill()
