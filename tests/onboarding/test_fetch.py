"""Downloads from a server on loopback that stands in for the publishers, through --mirror."""

import dataclasses
import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from ctrflow.config.recipes import recipes
from ctrflow.onboarding.public_data import PUBLIC_SETS


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, self.headers.get("Range")
        server.requests.append(asked)
        start = int(asked[6:-1]) if asked and server.takes_ranges else 0
        body = server.files[self.path[1:]][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.breaks_after])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.takes_ranges, server.breaks_after = {}, [], True, None

        def publish(name, content):
            (download,) = PUBLIC_SETS[name].downloads
            server.files[download.url.rpartition("/")[2]] = content
            download = dataclasses.replace(download, sha256=hashlib.sha256(content).hexdigest())
            public = dataclasses.replace(PUBLIC_SETS[name], downloads=(download,))
            monkeypatch.setitem(PUBLIC_SETS, name, public)
            return ["fetch", name, "--mirror", f"http://127.0.0.1:{server.server_port}"]

        server.publish = publish
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def movielens(real_data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.write(real_data / "ml-latest-small/ratings.csv", "ml-latest-small/ratings.csv")
    return buffer.getvalue()


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_broken_download_is_resumed_and_its_recipe_runs(cli, server, real_data, takes_ranges):
    fetch = server.publish("ml-latest-small", movielens(real_data))
    server.breaks_after = 1000
    assert "resumes from where it stopped" in cli(*fetch, status=1)
    assert not Path("data/ml-latest-small").exists()
    server.breaks_after, server.takes_ranges = None, takes_ranges
    assert "Next: ctrflow run movielens" in cli(*fetch)
    assert server.requests == [None, "bytes=1000-", "bytes=2000-", "bytes=3000-"]
    cli(*fetch)
    assert len(server.requests) == 4
    assert "90,567 train" in cli("etl", "movielens")


def test_a_wrong_checksum_is_never_used(cli, server):
    fetch = server.publish("ml-1m", b"right")
    server.files["ml-1m.zip"] = b"wrong"
    assert "expected checksum" in cli(*fetch, status=1)
    assert not list(Path("data").iterdir())
    Path("data/ml-1m.zip").write_text("mine")
    assert "is not the published file" in cli(*fetch, status=2)
    assert Path("data/ml-1m.zip").read_text() == "mine"


def test_a_tar_archive_is_unpacked(cli, server):
    Path("train.txt").write_text("rows")
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.add("train.txt")
    cli(*server.publish("criteo-kaggle", buffer.getvalue()))
    assert Path("data/criteo-kaggle/train.txt").read_text() == "rows"


def test_the_others_say_where_they_are(cli):
    assert "kaggle.com/c/avazu-ctr-prediction" in cli("fetch", "avazu", status=2)
    assert all(name in cli("fetch") for name in PUBLIC_SETS)
    assert {public.recipe for public in PUBLIC_SETS.values()} <= set(recipes())
