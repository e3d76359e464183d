import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from nnfactor.io import read

GREY = np.arange(0, 240, 20, dtype=np.uint8).reshape(3, 4)
COLOUR = np.dstack([GREY, GREY // 2, 255 - GREY])


def save(path, pixels, format="PNG", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, format, **options)


def test_subfolders_are_classes_in_natural_order(tmp_path):
    names = ["s2/2.png", "s2/10.png", "s10/1.happy"]
    for i, name in enumerate(names):
        save(tmp_path / name, GREY + i)
    for clutter in ("README", "s2/.DS_Store", "s2/Thumbs.db", "__MACOSX/s2/x", "s10/Readme.txt"):
        (tmp_path / clutter).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / clutter).write_text("not an image")
    named = read(tmp_path)
    assert_array_equal(named.values, [GREY, GREY + 1, GREY + 2], strict=True)
    assert named.axes[0].labels.tolist() == names
    assert named.classes.tolist() == ["s2", "s2", "s10"]


@pytest.mark.parametrize(
    ("pixels", "format", "expected"),
    [
        (GREY, "GIF", GREY),
        (COLOUR, "GIF", COLOUR),
        (COLOUR, "BMP", COLOUR),
        (GREY > 100, "PNG", 255 * (GREY > 100)),
        (GREY.astype(np.uint16) * 257, "PNG", GREY.astype(int) * 257),
        (GREY.astype(np.float32) / 8, "TIFF", GREY / 8),
        (np.dstack([COLOUR, np.full_like(GREY, 255)]), "PNG", COLOUR),
    ],
)
def test_pixels_keep_their_values(tmp_path, pixels, format, expected):
    save(tmp_path / "image", pixels, format)
    named = read(tmp_path)
    assert_array_equal(named.values, [expected])
    assert named.classes is None and len(named.axes) == named.values.ndim


def test_grey_among_colour_gets_three_channels(tmp_path):
    save(tmp_path / "1.png", GREY)
    save(tmp_path / "2.png", COLOUR)
    assert_array_equal(read(tmp_path).values, [np.dstack([GREY] * 3), COLOUR])


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_photographs_are_turned_upright(tmp_path, format):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "image", GREY, format, exif=exif)
    assert_array_equal(read(tmp_path).values, [np.rot90(GREY, -1)])


@pytest.mark.parametrize("format", ["PNG", "PPM", "JPEG", "GIF", "BMP"])
@pytest.mark.parametrize("share", [0, 0.01, 0.7])
def test_a_damaged_image_is_named(tmp_path, format, share):
    noise = np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8)
    save(tmp_path / "a.happy", noise, format)
    content = (tmp_path / "a.happy").read_bytes()
    (tmp_path / "b.wink").write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match=r"b\.wink is not a usable image"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "pixels", "options", "cause"),
    [
        ("a/2.png", GREY.T, {}, "a/2.png is 4 high, 3 wide"),
        ("a/2.png", GREY.astype(np.uint16), {}, "16-bit"),
        ("a/2.png", np.dstack([GREY, GREY]), {}, "transparent"),
        (
            "a/2.tif",
            GREY,
            {"format": "TIFF", "append_images": [Image.new("L", (4, 3))], "save_all": True},
            "2 frames",
        ),
        ("a/2.eps", GREY, {"format": "EPS"}, "not a usable image"),
        ("2.png", GREY, {}, "2.png is in none"),
    ],
)
def test_images_that_do_not_stack(tmp_path, name, pixels, options, cause):
    save(tmp_path / "a/1.png", GREY)
    save(tmp_path / name, pixels, **options)
    with pytest.raises(ValueError, match=cause):
        read(tmp_path)


def test_empty_folder(tmp_path):
    with pytest.raises(ValueError, match="no images"):
        read(tmp_path)


def test_real_faces(data_dir):
    orl, expected = read(data_dir / "orl_faces"), np.load(data_dir / "orl.npz")
    assert_array_equal(orl.values, expected["images"])
    assert orl.classes.tolist() == [f"s{label}" for label in expected["labels"]]
    assert_array_equal(
        read(data_dir / "yale_originals").values, np.load(data_dir / "yale.npz")["images"][[2, 14, 32]]
    )
