"""Loading by name, from a stand-in for the Hugging Face Hub on this machine."""

import hashlib
import http.server
import threading
import time
import types

import chex
import pytest
from huggingface_hub import constants, file_download
from huggingface_hub.utils import _http

import shiftjax
from shiftjax.cli import main
from shiftjax.errors import UsageError
from tests.support.checkpoints import write_checkpoint


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves `/owner/NAME/resolve/REVISION/FILE` from the server's `root / NAME / FILE`."""

    def do_HEAD(self):
        self.server.requests.append(self.path)
        name, *_, revision, file = self.path.split("/")[2:]
        folder = self.server.root / name / ("" if revision == "main" else revision)
        body = (folder / file).read_bytes() if (folder / file).is_file() else b""
        self.send_response(200 if body else 404)
        if not body:
            absent = "Entry" if folder.is_dir() else "Repo" if revision == "main" else "Revision"
            self.send_header("X-Error-Code", f"{absent}NotFound")
        self.send_header("X-Repo-Commit", hashlib.sha1(revision.encode()).hexdigest())
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD()[: 0 if "dropped" in self.path else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
    server.root, server.requests = tmp_path, []
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    settings = {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": template,
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    # The client waits for half a minute between its retries.
    for module in (_http, file_download):
        monkeypatch.setattr(
            module, "time", types.SimpleNamespace(**vars(time) | {"sleep": lambda _: 0})
        )

    def stop():
        server.shutdown()
        server.server_close()

    server.stop = stop
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    stop()


@pytest.mark.filterwarnings("ignore:.*has no preprocessor_config")
def test_model_is_downloaded_and_then_loads_without_the_hub(hub, tmp_path):
    folder = write_checkpoint("transformers_vit", tmp_path / "vit")
    (folder / "preprocessor_config.json").unlink()
    assert shiftjax.metadata("owner/vit") == shiftjax.metadata(folder)
    assert not any("safetensors" in path for path in hub.requests)

    model, variables = shiftjax.load("owner/vit")
    assert model == shiftjax.load(folder)[0]
    hub.stop()
    chex.assert_trees_all_equal(variables, shiftjax.load("owner/vit")[1], shiftjax.load(folder)[1])


def test_revision_is_fetched_and_cached_apart(hub, tmp_path):
    write_checkpoint("transformers_vit", tmp_path / "model")
    write_checkpoint("transformers_swin", tmp_path / "model/refs%2Fpr%2F1")
    with pytest.raises(UsageError, match="has no branch, tag or commit 'v9'"):
        shiftjax.load("owner/model@v9")
    for _ in range(2):
        kinds = [type(shiftjax.load(f"owner/model{x}")[0]).__name__ for x in ("", "@refs/pr/1")]
        assert kinds == ["ViT", "Swin"]
        hub.stop()


def test_folder_wins_over_a_name(hub, tmp_path, monkeypatch):
    write_checkpoint("transformers_vit", tmp_path / "vit")
    monkeypatch.chdir(tmp_path.parent)
    assert shiftjax.load(f"{tmp_path.name}/vit")[0].width == 16
    assert hub.requests == []


def test_pickles_are_not_even_downloaded(hub, tmp_path):
    folder = write_checkpoint("transformers_vit", tmp_path / "vit")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UsageError, match=r"has no model\.safetensors"):
        shiftjax.load("owner/vit")
    assert not any(path.endswith(".bin") for path in hub.requests)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "neither a folder nor a model"),
        ("down", "cannot be fetched"),
        ("dropped", "cannot be fetched"),
    ],
)
def test_trouble_with_the_hub_gets_one_line(hub, name, message, tmp_path, capsys, caplog):
    write_checkpoint("transformers_vit", tmp_path / "dropped")
    if name == "down":
        hub.stop()
    assert main(["export", f"owner/{name}", str(tmp_path / "export")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [record for record in caplog.records if record.levelname == "WARNING"] == []
