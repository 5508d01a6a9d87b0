"""The Hub's real client, against a stand-in for the Hub on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

COMMITS = {"main": "a" * 40, "refs/pr/1": "b" * 40}
SHARDS = ["pytorch_model-00001-of-00002.bin", "pytorch_model-00002-of-00002.bin"]
NEEDED = ["config.json", *SHARDS, "pytorch_model.bin.index.json"]
FILES = [*NEEDED, "training_args.bin", "tf_model.h5"]
# The client takes its address from the environment when it is imported, so it runs in a process of its own.
CLIENT = """
import contextlib, io, json, os, shutil, sys
from huggingface_hub import constants
from lightning_lm.errors import UserError
from lightning_lm.store.hub import fetch_from_hub
results = {}
for name in sys.argv[1:]:
    try:
        folder = fetch_from_hub(name)
        results[name] = [os.path.basename(folder), sorted(os.listdir(folder))]
    except UserError as error:
        results[name] = str(error)
with contextlib.redirect_stderr(io.StringIO()) as printed:
    fetch_from_hub("o/open")
results["printed"] = printed.getvalue().strip()
constants.HF_HUB_OFFLINE = True
results["offline"] = os.path.basename(fetch_from_hub("o/open"))
cache, constants.HF_HUB_CACHE = constants.HF_HUB_CACHE, constants.HF_HUB_CACHE + "-of-another-library"
shutil.copytree(cache, constants.HF_HUB_CACHE, ignore=shutil.ignore_patterns("trees"))
try:
    fetch_from_hub("o/open")
except UserError as error:
    results["offline, unlisted"] = str(error)
print(json.dumps(results))
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        _, name, action, rest = [*path.removeprefix("/api/models").strip("/").split("/", 3), "", "", ""][:4]
        if name not in ("open", "gated"):
            self.reply(401, {"X-Error-Code": "RepoNotFound"})
        elif action == "resolve" and name == "gated":
            self.reply(401, {"X-Error-Code": "GatedRepo"})
        elif action == "resolve":
            tag = hashlib.sha1(rest.encode()).hexdigest()
            self.reply(200, {"X-Repo-Commit": rest[:40], "ETag": f'"{tag}"'}, {})
        elif action == "tree":
            oids = {file: hashlib.sha1(f"{rest}/{file}".encode()).hexdigest() for file in FILES}
            self.reply(200, {}, [{"type": "file", "path": f, "size": 2, "oid": oids[f]} for f in FILES])
        elif commit := COMMITS.get(rest or "main"):
            self.reply(200, {}, {"id": name, "sha": commit, "siblings": [{"rfilename": f} for f in FILES]})
        else:
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})

    do_HEAD = do_GET

    def reply(self, status, headers, content=None):
        body = json.dumps(content or {}).encode()
        self.send_response(status)
        for header in {**headers, "Content-Length": len(body)}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path_factory.mktemp("hub")),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        names = ["o/open", "o/open@refs/pr/1", "o/open@v9", "o/gated", "o/absent"]
        client = subprocess.run([sys.executable, "-c", CLIENT, *names], env=environment, capture_output=True)
        server.shutdown()
    assert client.returncode == 0, client.stderr.decode()
    return json.loads(client.stdout)


def test_shards_are_fetched_and_no_other_weights(results):
    assert results["o/open"] == [COMMITS["main"], NEEDED]


def test_cached_files_get_no_progress_bar(results):
    assert results["printed"] == ""


def test_a_revision(results):
    assert results["o/open@refs/pr/1"] == [COMMITS["refs/pr/1"], NEEDED]
    assert "no branch, tag or commit 'v9'" in results["o/open@v9"]


def test_a_gated_model_is_told_from_an_absent_one(results):
    assert "o/gated is gated" in results["o/gated"] and "HF_TOKEN" in results["o/gated"]
    assert "shows no model o/absent" in results["o/absent"]


def test_offline_only_a_snapshot_that_is_known_to_be_whole_is_used(results):
    assert results["offline"] == COMMITS["main"]
    assert "may lack files" in results["offline, unlisted"]
