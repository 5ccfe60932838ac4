"""What reaches the hub, seen by a stand-in for it on this machine."""

import hashlib
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
import transformers
from encoder_factory import cosines, drawn_tiles

from hemil.config import EncoderSettings
from hemil.encode import load_encoder

ENTRY = {"kind": "timm", "model": "lab/model"}
FILES = "/lab/model/resolve/main/"
DOWNLOAD = f"""
import pathlib, sys
import hemil.stages.job
from hemil.config import EncoderSettings
EncoderSettings.model_validate({ENTRY}).download(pathlib.Path(sys.argv[1]), None)
assert not {{"torch", "timm", "transformers"}} & sys.modules.keys()
"""


@pytest.fixture
def hub(tmp_path):
    """Serve `tmp_path/model`; yield the address and the list of requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def log_request(self, *_):
            requests.append((self.command, self.path, str(self.headers)))

        def do_HEAD(self):
            file = tmp_path / "model" / self.path.removeprefix(FILES).replace("/", "")
            content = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("X-Error-Code", "" if content else "EntryNotFound")
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


@pytest.mark.parametrize("layout", ["no safetensors", "shards"])
@pytest.mark.slow
def test_the_login_node_only_downloads_and_the_build_needs_no_network(
    tmp_path, hub, monkeypatch, layout
):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.ViTModel(transformers.ViTConfig(**shape, image_size=32)).eval()
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    processor.save_pretrained(served := tmp_path / "model")
    model.save_pretrained(served, max_shard_size="300KB")
    if layout == "no safetensors":  # Which transformers would ask the hub to convert.
        for file in served.glob("*.safetensors*"):
            file.unlink()
        torch.save(model.state_dict(), served / "pytorch_model.bin")
    address, requests = hub
    own = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    own |= {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "cache"), "no_proxy": "127.0.0.1"}

    subprocess.run([sys.executable, "-c", DOWNLOAD, tmp_path / "files"], env=own, check=True)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *where, **_: pytest.fail(f"Asked {where}."))
    EncoderSettings.model_validate(ENTRY).build(tmp_path / "files", tmp_path / "encoder", 0)

    assert {method for method, _, _ in requests} == {"HEAD", "GET"}
    assert all(path.startswith(FILES) for _, path, _ in requests)
    assert not any("torch" in sent or "session" in sent for _, _, sent in requests)
    tiles = drawn_tiles(2, 32)
    expected = model(**processor(list(tiles), return_tensors="pt")).pooler_output.detach()
    assert (
        cosines(load_encoder(tmp_path / "encoder", threads=1).embed(tiles), expected).min() > 0.999
    )
