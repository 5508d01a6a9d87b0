"""Resuming on data at a URL or on the Hub, and on a table that a release read with a warning."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from lightning_lm.io import storage
from lightning_lm.run.fingerprints import remote_versions
from lightning_lm.store.runs import Run

TINY = ["model.hidden_size=4", "data.batch_size=2", "data.seq_length=8", "data.split=[1]", "hardware=cpu"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("lightning_lm.run.curves.CurveLogger.draw", lambda self: None)


def test_a_resume_refuses_an_edit_at_a_url_unless_the_run_recorded_no_version(cli, tmp_path):
    url = f"memory://{tmp_path.name}/texts.txt"
    storage.write_bytes(url, b"a good film\n" * 20)
    cli("train", *TINY, f"data.train={url}", "trainer.max_steps=1", "output_dir=run")
    cli("train", "resume=run", "trainer.max_steps=2")
    storage.write_bytes(url, b"a dull film\n" * 20)
    assert f"{url} is not what it was" in cli("train", "resume=run", expect=2).err
    run = Run("run")
    run.write_config({key: value for key, value in run.config.items() if key != "data_versions"})
    assert cli("train", "resume=run", "trainer.max_steps=3").json["steps"] == 3


def test_a_remote_folders_version_covers_its_files_but_not_the_runs_in_it(tmp_path):
    folder = f"memory://{tmp_path.name}"
    storage.write_bytes(f"{folder}/pos/1.txt", b"good")
    first = remote_versions(folder)
    for name in ("run/config.yaml", "run/curves.csv", ".lock"):
        storage.write_bytes(f"{folder}/{name}", b"x")
    assert remote_versions(folder) == first
    storage.write_bytes(f"{folder}/neg/1.txt", b"dull")
    assert remote_versions(folder) != first


def test_a_web_servers_etag_tells_an_edit_of_the_same_size():
    class Handler(BaseHTTPRequestHandler):
        content = b"good"

        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", "4")
            self.send_header("ETag", hashlib.sha256(self.content).hexdigest())
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/texts.txt"
        first, second = remote_versions(url), remote_versions(url)
        Handler.content = b"dull"
        third = remote_versions(url)
        server.shutdown()
    assert first[url] == second[url] != third[url]


def test_a_hub_set_is_known_by_its_revision_unless_it_is_out_of_reach(monkeypatch):
    def dataset_info(name, timeout):
        if name != "owner/reviews":
            raise ConnectionError
        return SimpleNamespace(sha="abc")

    monkeypatch.setattr("huggingface_hub.dataset_info", dataset_info)
    assert remote_versions(["hf:owner/reviews:test", "hf:owner/cached"]) == {"hf:owner/reviews:test": "abc"}


def test_a_run_whose_table_has_a_total_resumes_with_the_option_that_the_error_names(cli):
    rows = "".join(f"a good film {n},{n}\n" for n in range(20))
    Path("texts.csv").write_text(f"text,votes\n{rows}Total,190\n")
    cli("train", *TINY, "data.train=texts.csv", "data.header=true", "trainer.max_steps=1", "output_dir=run")
    config = Run("run").config
    del config["data"]["header"]  # as release 0.1.0 saved it
    Run("run").write_config({**config, "command": "lightning-lm train"})
    assert "data.header=true" in cli("train", "resume=run", expect=2).err
    assert cli("train", "resume=run", "data.header=true", "trainer.max_steps=2").json["steps"] == 2
