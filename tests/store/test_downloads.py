"""Downloads, against a server on loopback."""

import hashlib
import io
import os
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

import lightning_lm
from lightning_lm import UserError


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a tiny model's weights, and holds the folder of a card that points to them."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            self.send_response(served.status)
            self.send_header("Content-Length", str(served.length or len(served.body)))
            self.end_headers()
            self.wfile.write(served.body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("LIGHTNING_LM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    served.card, served.requests, served.status, served.length = tmp_path / "card", 0, 200, None
    lightning_lm.MLSTMLanguageModel(4).save_pretrained(served.card)
    served.body = (served.card / "model.safetensors").read_bytes()
    (served.card / "model.safetensors").unlink()
    point(served, sha256=hashlib.sha256(served.body).hexdigest())
    threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
    yield served
    served.shutdown()
    served.server_close()


def point(server, **entry):
    card = yaml.safe_load((server.card / "card.yaml").read_text())
    card["files"] = {"model.safetensors": {"url": f"http://127.0.0.1:{server.server_port}/weights", **entry}}
    (server.card / "card.yaml").write_text(yaml.safe_dump(card))


def test_fetched_once_by_many_and_then_offline(server):
    with ThreadPoolExecutor(3) as pool:  # each call opens the lock file for itself, as another process would
        models = list(pool.map(lightning_lm.load, [server.card] * 3))
    server.status = 503
    assert (lightning_lm.load(server.card).embed("a") == models[0].embed("a")).all()
    assert server.requests == 1


@pytest.mark.parametrize(
    ("fault", "message"), [("cut", "IncompleteRead"), ("corrupt", "checksum"), ("absent", "404")]
)
def test_a_bad_reply_is_not_kept(server, tmp_path, fault, message):
    whole = server.body
    server.body = {"cut": whole[:100], "corrupt": whole[::-1], "absent": b""}[fault]
    server.length, server.status = len(whole), 404 if fault == "absent" else 200
    with pytest.raises(UserError, match=message):
        lightning_lm.load(server.card)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file() and path.suffix != ".lock"]
    server.body, server.status = whole, 200
    assert lightning_lm.load(server.card).embed("a").shape == (1, 4)


def test_a_read_only_cache_serves_what_it_has_and_is_not_written_to(server, tmp_path, monkeypatch):
    cache, access = tmp_path / "cache", os.access
    lightning_lm.load(server.card)
    next(cache.rglob("*.lock")).unlink()
    # File modes do not hold back root.
    monkeypatch.setattr(os, "access", lambda path, mode: str(cache) not in str(path) and access(path, mode))
    lightning_lm.load(server.card)
    assert server.requests == 1
    next(cache.rglob("model.safetensors")).unlink()
    assert lightning_lm.load(server.card).embed("a").shape == (1, 4)
    assert not [path for path in cache.rglob("*") if path.is_file()]


def test_a_zip_member_with_a_git_checksum_and_a_damaged_cache(server, tmp_path):
    point(
        server,
        member="inner/w",
        git_blob=hashlib.sha1(b"blob %d\0" % len(server.body) + server.body).hexdigest(),
    )
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
        zipped.writestr("inner/w", server.body)
    server.body = archive.getvalue()
    lightning_lm.load(server.card)
    next((tmp_path / "cache").rglob("model.safetensors")).write_bytes(b"damaged")
    lightning_lm.load(server.card)
    assert server.requests == 2


def test_a_hub_id(tmp_path, monkeypatch):
    lightning_lm.MLSTMLanguageModel(4).save_pretrained(tmp_path / "snapshot")
    asked = set()
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **_: asked.add(name) or str(tmp_path / "snapshot")
    )
    (tmp_path / "card.yaml").write_text(
        "{format_version: 1, family: mlstm_lm, hub: owner/b, arguments: {unit: 2}}"
    )
    assert lightning_lm.load("hf:owner/a").embed("a").shape == (1, 4)
    assert lightning_lm.load(tmp_path).sentiment_unit() == (2, 1) and asked == {"owner/a", "owner/b"}
