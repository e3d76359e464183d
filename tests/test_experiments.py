"""The papers' experiments: each command in its quick form, and the baselines against their definitions."""

import importlib
import json

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from PIL import Image

from benchmarks.papers import baselines, corsetti, expressions, faces, recognition, tables, verification


def run(name, out, *arguments):
    main = importlib.import_module(f"benchmarks.papers.{name}").main
    main(["--quick", "--jobs", "1", "--out", str(out), *map(str, arguments)])
    return pd.read_csv(out / f"{name}-quick.csv")


@pytest.mark.parametrize(
    ("name", "chance"),
    [("tables", 7), ("grids", 7), ("verification", 10), ("expressions", 20), ("recognition", 7)],
)
def test_quick_form(name, chance, data_dir, tmp_path):
    results = run(name, tmp_path, "--data", data_dir)
    assert chance + 5 < results.accuracy.mean() < 100
    text = (tmp_path / f"{name}-quick.md").read_text(encoding="utf-8")
    assert "|---|" in text
    assert "nan" not in text.replace("discriminant", "")
    assert np.ptp(np.asarray(Image.open(tmp_path / f"{name}-quick.png"))) > 0


def save_set(folder, classes, names):
    """Images that show their class plainly, under noise."""
    rng = np.random.default_rng(0)
    for label in classes:
        (folder / label).mkdir(parents=True)
        pattern = rng.integers(0, 200, (8, 1)) // 2 + rng.integers(0, 200, (1, 6)) // 2
        for name in names:
            pixels = (pattern + rng.integers(0, 10, (8, 6))).astype(np.uint8)
            Image.fromarray(pixels).save(folder / label / f"{name}.png")
    return folder


def test_verification_on_a_folder_resumes_where_it_stopped(tmp_path):
    folder = save_set(tmp_path / "people", "abcdefg", range(8))
    whole = run("verification", tmp_path, "--faces", folder)
    assert set(whole.data) == {"people"}
    assert whole[whole.method == "PCA"].accuracy.min() == 100
    journal = tmp_path / "verification-quick.jsonl"
    (key, rows), *others = map(json.loads, journal.read_text().splitlines()[:-3])
    rows[0]["eer"] = whole.loc[0, "eer"] = 12345.0
    journal.write_text("".join(json.dumps(entry) + "\n" for entry in [(key, rows), *others]))
    pd.testing.assert_frame_equal(run("verification", tmp_path, "--faces", folder, "--resume"), whole)


def test_differences_pair_images_by_name(tmp_path):
    folder = save_set(tmp_path, ["joy", "neutral"], ["ann", "bob"])
    (folder / "joy" / "ann.png").unlink()
    posed, names = faces.from_folder(folder)
    found, people = faces.differences(posed, names)
    assert (found.labels.tolist(), people.tolist()) == (["joy"], ["bob"])
    np.testing.assert_allclose(2 * found.images[0] - 1, posed.images[0] - posed.images[2], atol=1e-6)
    (folder / "neutral" / "bob.png").unlink()
    with pytest.raises(ValueError, match="no image named 'bob'"):
        faces.differences(*faces.from_folder(folder))


def test_orl_is_the_same_from_its_images(data_dir):
    packed, unpacked = (faces.reduced("ORL", folder) for folder in (data_dir, data_dir / "orl_faces"))
    assert packed.images.shape == (400, 28, 23)
    np.testing.assert_array_equal(packed.images, unpacked.images)


def test_the_published_rows():
    assert len(tables.PUBLISHED) == 42
    best = {data: max(v for k, v in tables.PUBLISHED.items() if k.data == data) for data in faces.N_TRAIN}
    assert best == recognition.PUBLISHED


@pytest.mark.parametrize(("method", "parameter"), [("CNMF", 0), ("ZNMF", 80), ("TNMF", 0.3), ("NMF", 0)])
def test_the_2018_fits_are_the_papers_updates(method, parameter):
    X, rng = np.random.default_rng(1).random((12, 9)), np.random.default_rng(0)
    W, H = rng.random((12, 3)), rng.random((9, 3)).T
    A_W, A_H = {
        "CNMF": (np.eye(12), np.eye(9)),
        "ZNMF": (X @ X.T / 80, X.T @ X / 80),
        "TNMF": (scipy.linalg.toeplitz(0.3 ** np.arange(n)) for n in X.shape),
        "NMF": (np.zeros((n, n)) for n in X.shape),
    }[method]
    for _ in range(20):
        W = W * (X @ H.T) / (W @ H @ H.T + 0.4 * A_W @ W)
        H = H * (W.T @ X) / (W.T @ W @ H + 0.6 * H @ A_H)
    fit = corsetti.factorization(X.T, corsetti.Setting("ORL", method, 3, 0.4, parameter), 20, seed=0)
    np.testing.assert_allclose(fit.transform(X, "pinv"), (np.linalg.pinv(W) @ X).T, atol=1e-6)


def test_lnmf_finds_disjoint_parts():
    parts = np.kron(np.eye(3), np.ones(4))
    basis = baselines.lnmf(255 * np.random.default_rng(0).random((40, 3)) @ parts, 3, 300, seed=0)
    np.testing.assert_allclose(basis.T[np.argsort(basis.argmax(axis=0))], parts / 4, atol=0.01)


def test_multilinear_lda_finds_the_cell_that_tells_classes_apart():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 100)
    images = rng.normal(size=(200, 4, 3)) + 3 * rng.normal(size=(200, 1, 3)) * np.eye(4)[:, :1]
    images[:, 2, 1] += 4 * labels
    found = baselines.multilinear_lda(images, labels, np.arange(200), size=1)
    assert abs(np.corrcoef(found[:, 0], images[:, 2, 1])[0, 1]) > 0.99


def test_class_specific_claims_are_scored_in_the_claimed_clients_features():
    rng, labels = np.random.default_rng(0), np.tile([3, 1, 2, 9], 4)
    train, part = np.array([0, 1, 2, 4, 5, 6]), np.arange(8, 16)
    features = {client: rng.normal(size=(16, 5)) for client in (3, 1, 2)}

    def cosine(sample, client):
        rows = features[client] - features[client][train].mean(axis=0)
        model = rows[train][labels[train] == client].mean(axis=0)
        return rows[sample] @ model / np.linalg.norm(rows[sample]) / np.linalg.norm(model)

    genuine, impostor = verification.claims(features, labels, train, part)
    np.testing.assert_allclose(genuine, [cosine(s, c) for c in features for s in part if labels[s] == c])
    np.testing.assert_allclose(impostor, [cosine(s, c) for c in features for s in part if labels[s] == 9])


def test_the_verification_protocol_has_the_sizes_of_xm2vts():
    split = verification.protocol(np.repeat(np.arange(295), 8), seed=0)
    assert [len(part) for part in split] == [600, 600 + 25 * 8, 400 + 70 * 8]


@pytest.mark.parametrize("kind", expressions.FOLDS)
def test_folds_test_every_image_once(kind):
    labels, people = np.tile(np.arange(5), 15), np.repeat(np.arange(15), 5)
    folds = expressions.five_folds(kind, labels, people, seed=0)
    assert sorted(np.concatenate(folds)) == list(range(75))
    assert (sum(len(set(people[fold])) for fold in folds) == 15) == (kind == "unseen people")


@pytest.mark.parametrize("method", ["DNTF", "PCA"])
def test_test_images_and_labels_do_not_reach_the_features(method):
    rng, labels, train = np.random.default_rng(0), np.tile([0, 1, 2], 6), np.arange(12)
    images = rng.random((18, 5, 4), np.float32)
    changed, relabelled = images.copy(), labels.copy()
    changed[12:], relabelled[12:] = 9, 0
    first, second = (
        baselines.lda(recognition.features(method, faces.Faces(X, y), train, 4, 5), y, train)[train]
        for X, y in ((images, labels), (changed, relabelled))
    )
    np.testing.assert_allclose(first, second, atol=1e-4)
