import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms
from support import crop, save

from lookalike.data.sources.folder import list_images
from lookalike.errors import LookalikeError
from lookalike.images import decode as images
from lookalike.images import viewing
from lookalike.images.decode import MAX_FILE_BYTES, ImageSource, UnreadableImage

pillow_heif.register_heif_opener()  # to write such files

PICTURE = crop("astronaut", 0)
GREY = PICTURE.convert("L")
# What a camera stores for each EXIF orientation, so that a viewer shows the picture upright.
STORED = dict(
    zip(
        range(2, 9),
        ["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_90", "TRANSVERSE", "ROTATE_270"],
        strict=True,
    )
)


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second.convert("RGB"), float)).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic", "avif"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_comes_out_upright(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = save(PICTURE.transpose(Image.Transpose[STORED[orientation]]), tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert distance(ImageSource(path).load(), PICTURE) < 8
    assert distance(ImageSource(path, box=(5, 10, 60, 40)).load(), PICTURE.crop((5, 10, 60, 40))) < 10


def test_a_benchmark_keeps_its_stored_pixels(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    assert distance(ImageSource(save(PICTURE, tmp_path / "a.jpg", exif=exif), as_viewed=False).load(), PICTURE) < 8


@pytest.mark.parametrize(
    ("name", "stored", "shown", "file_format"),
    [
        ("cmyk.jpg", PICTURE.convert("CMYK"), PICTURE, None),
        ("grey.JPG", GREY, GREY, None),
        ("palette.gif", PICTURE.quantize(), PICTURE, None),
        ("clear.png", Image.new("RGBA", (9, 9), (0, 0, 0, 0)), Image.new("RGB", (9, 9), "white"), None),
        ("scan.png", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), GREY, None),
        ("scan.TIFF", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257), GREY, None),
        ("float.tif", Image.fromarray(np.asarray(GREY, np.float32) / 255), GREY, None),
        ("a.webp", PICTURE, PICTURE, None),
        ("a.HEIC", PICTURE, PICTURE, None),
        ("a.avif", PICTURE, PICTURE, None),
        ("a.jp2", PICTURE, PICTURE, None),
        ("a.j2k", PICTURE, PICTURE, None),
        ("bilevel.png", GREY.convert("1"), GREY.convert("1"), None),
        ("lab.tif", PICTURE.convert("LAB"), PICTURE, None),
        *(
            (f"{bits}.tif", Image.fromarray(np.asarray(GREY).astype(np.uint16) << bits - 8), GREY, None)
            for bits in (8, 10, 12, 14)
        ),
        ("jpeg.png", PICTURE, PICTURE, "JPEG"),
        ("jpeg.dat", PICTURE, PICTURE, "JPEG"),
    ],
)
def test_files_decode_to_what_a_viewer_shows(tmp_path, name, stored, shown, file_format):
    path = (
        save(stored, tmp_path / name, format=file_format, quality=95)
        if "tif" not in name.lower()
        else save(stored, tmp_path / name)
    )
    assert list_images(tmp_path) == [name]
    assert distance(ImageSource(path).load(), shown) < 6


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_colour_profile_is_applied(tmp_path, mode):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"????").replace(b"bXYZ", b"rXYZ").replace(b"????", b"bXYZ")
    path = save(Image.new("RGB", (4, 4), "red").convert(mode), tmp_path / "a.png", icc_profile=swapped)
    assert distance(ImageSource(path).load(), Image.new("RGB", (4, 4), "blue")) < 2


@pytest.mark.parametrize(("colour", "ground"), [("white", 0), ("black", 255), ("gold", 255)])
def test_shapes_on_a_transparent_ground_stay_visible(colour, ground):
    logo = Image.new("RGBA", (9, 9), (255, 255, 255, 0))
    logo.paste(colour, (2, 2, 6, 6))
    shown = ImageSource(logo).load()
    assert (shown.getpixel((0, 0)), shown.getpixel((3, 3))) == ((ground,) * 3, logo.getpixel((3, 3))[:3])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "1", "I;16"])
def test_a_large_picture_shrinks_band_by_band_to_the_same_picture(monkeypatch, mode):
    picture = crop("astronaut", 0, (1100, 1060))
    picture = picture.convert("L").convert(mode) if mode == "I;16" else picture.convert(mode)
    whole = ImageSource(picture, box=(9, 7, 1100, 1060)).load()
    monkeypatch.setattr(images, "_LARGE_PIXELS", 1000)
    monkeypatch.setattr(viewing, "_BAND_PIXELS", 50_000)
    assert ImageSource(picture, box=(9, 7, 1100, 1060)).load(64).tobytes() == whole.reduce(2).tobytes()


def test_empty_cut_off_and_missing_files_are_named(tmp_path):
    whole = save(PICTURE, tmp_path / "whole.jpg").read_bytes()
    for name, content, reason in [
        ("a", b"", "empty"),
        ("b", whole[:1500], "cut off"),
        ("c", b"<html>", "not an image"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(UnreadableImage, match=f"/{name} cannot be read: .*{reason}"):
            ImageSource(tmp_path / name).load(8)
    with pytest.raises(UnreadableImage, match="no such file"):
        ImageSource(tmp_path / "gone.jpg").load()


def test_files_past_the_limits_are_refused_before_decoding(tmp_path):
    buffer = io.BytesIO()
    PICTURE.save(buffer, "PNG")
    png = bytearray(buffer.getvalue())
    for side in (23_000, 90_000):
        png[16:24] = struct.pack(">II", side, side)
        png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
        with pytest.raises(UnreadableImage, match="500 megapixels"):
            ImageSource(bytes(png)).load()
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(UnreadableImage, match="2 GB"):
        ImageSource(tmp_path / "huge.jpg").load()


def test_a_box_is_in_full_size_pixels_even_when_decoding_small(tmp_path):
    path = save(PICTURE.resize((960, 800)), tmp_path / "a.jpg")
    assert (
        distance(ImageSource(path, box=(480, 0, 2000, 400)).load(16).resize((48, 40)), PICTURE.crop((48, 0, 96, 40)))
        < 8
    )
    with pytest.raises(LookalikeError, match="960 x 800"):
        ImageSource(path, box=(1000, 0, 1100, 10)).load()


def test_system_files_and_link_loops_are_no_images(tmp_path):
    for name in (
        "cats/a.jpg",
        "cats/._a.jpg",
        "@eaDir/a.jpg",
        "cats/@eaDir/a.jpg",
        ".hidden/a.jpg",
        "Thumbs.db",
        ".DS_Store",
    ):
        save(PICTURE, tmp_path / name, format="JPEG")
    (tmp_path / "cats/notes.txt").write_text("hello")
    (tmp_path / "cats/up").symlink_to(tmp_path)
    assert list_images(tmp_path) == ["cats/a.jpg"]


def test_a_remembered_listing_notices_a_new_file(tmp_path):
    save(PICTURE, tmp_path / "deep/er/a.jpg")
    assert list_images(tmp_path, remember=True) == ["deep/er/a.jpg"]
    save(PICTURE, tmp_path / "deep/er/b.jpg")
    assert list_images(tmp_path, remember=True) == ["deep/er/a.jpg", "deep/er/b.jpg"]
