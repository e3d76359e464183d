import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from nnfactor import datasets

IMAGES = np.random.default_rng(0).integers(0, 256, (400, 5, 4), np.uint8)
CONDITIONS = [
    "centerlight",
    "glasses",
    "happy",
    "leftlight",
    "noglasses",
    "normal",
    "rightlight",
    "sad",
    "sleepy",
    "surprised",
    "wink",
]


def archive(names, format):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as members:
        members.writestr("README", "generated noise")
        for name, pixels in zip(names, IMAGES, strict=False):
            Image.fromarray(pixels).save(image := io.BytesIO(), format)
            members.writestr(name, image.getvalue())
    return content.getvalue()


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            self.send_response(200 if self.server.content else 404)
            self.end_headers()
            self.wfile.write(self.server.content)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}/faces.zip"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_orl_is_downloaded_once_and_checked(server, tmp_path):
    server.content = archive([f"att_faces/s{i // 10 + 1}/{i % 10 + 1}.pgm" for i in range(400)], "PPM")
    with pytest.raises(ValueError, match="SHA256"):
        datasets.orl(url=server.url, cache=tmp_path)
    for _ in range(2):
        faces = datasets.orl(
            url=server.url, cache=tmp_path, sha256=hashlib.sha256(server.content).hexdigest()
        )
        assert_array_equal(faces.images, IMAGES)
        assert_array_equal(faces.labels, np.arange(400) // 10 + 1)
        next(tmp_path.rglob("3.pgm")).unlink()
    assert server.requests == 2


def test_yale_with_the_quirks_of_its_archive(server, tmp_path):
    names = [f"yalefaces/subject{i:02}.{condition}" for i in range(1, 16) for condition in CONDITIONS]
    names[0] = "yalefaces/subject01.gif"
    server.content = archive([*names, "yalefaces/subject01.glasses.gif", f"__MACOSX/{names[5]}"], "GIF")
    faces = datasets.yale(url=server.url, cache=tmp_path)
    assert_array_equal(faces.images, IMAGES[:165])
    assert_array_equal(faces.labels, np.arange(165) // 11 + 1)
    assert faces.conditions.tolist() == CONDITIONS * 15
    assert_array_equal(datasets.yale(tmp_path).images, IMAGES[:165])


@pytest.mark.parametrize(("content", "error"), [(b"", OSError), (b"<html>sign in</html>", ValueError)])
def test_a_failed_download_is_not_cached(server, tmp_path, content, error):
    server.content = content
    with pytest.raises(error, match="pass its folder"):
        datasets.yale(url=server.url, cache=tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_incomplete_folder_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"lacks 400 of the 400 images, such as s1/1\.pgm"):
        datasets.orl(tmp_path)


def test_real_orl(data_dir):
    faces, expected = datasets.orl(data_dir / "orl_faces"), np.load(data_dir / "orl.npz")
    assert_array_equal(faces.images, expected["images"])
    assert_array_equal(faces.labels, expected["labels"])


def test_swimmer_is_every_pose_of_disjoint_parts():
    images, parts = datasets.swimmer().reshape(256, -1), datasets.swimmer_parts().reshape(17, -1)
    assert parts.sum(axis=0).max() == 1
    present = (images @ parts.T.astype(int)) // parts.sum(axis=1)
    assert_array_equal(present @ parts, images)
    assert present[:, 0].all() and (present[:, 1:].reshape(256, 4, 4).sum(axis=2) == 1).all()
    assert len(np.unique(images, axis=0)) == 256
    assert np.linalg.matrix_rank(images) == 13
