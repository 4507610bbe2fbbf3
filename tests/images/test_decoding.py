import io
import struct
import subprocess
import sys
import threading
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFile
from support import crop, save

from lookalike.data.sources.checking import unreadable_files
from lookalike.data.sources.folder import list_images
from lookalike.images import formats as decoders
from lookalike.images.decode import ImageSource, UnreadableImage
from lookalike.images.jxl import jxl_size

pytestmark = pytest.mark.filterwarnings("error")

PICTURE = crop("astronaut", 0)
TURNED = PICTURE.transpose(Image.Transpose.ROTATE_90)  # upright under orientation 6
ORIENTATION = (274, 3, 1, b"\6")


def encoded(picture, file_format, **options):
    picture.save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()


def distance(content):
    return np.abs(np.asarray(ImageSource(content).load(), float) - np.asarray(PICTURE)).mean()


def exif(*entries):
    """An entry is a tag, a type, a count and the value's bytes."""
    table, values = b"", b""
    for tag, kind, count, value in sorted(entries):
        place = struct.pack("<I", 14 + 12 * len(entries) + len(values))
        table += struct.pack("<HHI4s", tag, kind, count, value if len(value) <= 4 else place)
        values += value * (len(value) > 4)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + table + bytes(4) + values


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "entries",
    [
        [ORIENTATION, (282, 2, 2, b"7\0"), (296, 3, 1, b"\2")],
        [ORIENTATION, (305, 5, 1, struct.pack("<II", 1, 3))],
        [ORIENTATION, (283, 10, 1, struct.pack("<ii", -5, 0))],
        [ORIENTATION, (34665, 4, 1, b"\xff\xff")],
        [ORIENTATION, (40000, 7, 9000, b"cut short")],
        [(274, 2, 2, b"6\0")],
        [(274, 1, 1, b"\6")],
        [(274, 3, 2, b"\6\0\6\0")],
    ],
)
def test_tags_of_odd_types_cost_neither_the_picture_nor_its_orientation(file_format, entries):
    assert distance(encoded(TURNED, file_format, exif=exif(*entries))) < 8


@pytest.mark.parametrize("segment", [b"\xe0JFIF", b"\xe2ICC_PROFILE\0", b"\xedPhotoshop 3.0\x008BIM\4\4", b"\xeeAdobe"])
def test_a_jpeg_outlives_a_broken_segment(segment):
    whole = encoded(TURNED, "JPEG", exif=exif(ORIENTATION))
    assert (
        distance(whole[:2] + b"\xff" + segment[:1] + struct.pack(">H", len(segment) + 1) + segment[1:] + whole[2:]) < 8
    )


@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize(
    "bad",
    [
        chunk(b"zTXt", b"History\0\0" + zlib.compress(b"saved " * 400_000)),
        chunk(b"iCCP", b"odd\0\7profile"),
        chunk(b"pHYs", b"\1"),
        chunk(b"tEXt", b"Title\0a")[:-1] + b"?",
    ],
    ids=["long text", "profile", "resolution", "checksum"],
)
def test_a_png_outlives_a_broken_chunk(bad, at):
    whole = encoded(TURNED, "PNG", exif=exif(ORIENTATION))
    assert distance(whole[:at] + bad + whole[at:]) == 0


def test_the_orientation_is_found_in_megabytes_of_xmp():
    whole, xmp = encoded(TURNED, "PNG"), b"<step/>" * 300_000 + b'<a tiff:Orientation="6"/>'
    assert distance(whole[:33] + chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp)) + whole[33:]) == 0


@pytest.mark.parametrize(
    "tag", [(700, "s", 0, "<xmp/>"), (700, "H", 2, (1, 2)), (40965, "I", 1, 9), (34675, "H", 1, 7)]
)
def test_a_tiff_outlives_a_broken_tag(tag):
    tifffile.imwrite(buffer := io.BytesIO(), np.asarray(TURNED), extratags=[(274, "H", 1, 6), (65000, *tag[1:])])
    assert distance(buffer.getvalue().replace(struct.pack("<H", 65000), struct.pack("<H", tag[0]), 1)) == 0


def test_a_tiff_outlives_a_resolution_that_is_text_and_an_avif_its_exif():
    tiff = encoded(TURNED, "TIFF", tiffinfo={274: 6, 282: 72, 283: 72, 296: 3})
    assert distance(tiff.replace(struct.pack("<HH", 282, 5), struct.pack("<HH", 282, 2), 1)) == 0
    avif = encoded(TURNED, "AVIF", exif=exif(ORIENTATION, (305, 2, 3, b"me\0")))
    assert distance(avif.replace(b"MM\0*", b"????").replace(b"II*\0", b"????")) < 8


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(options):
    whole = encoded(PICTURE.resize((1600, 160)), "JPEG", **options)
    assert ImageSource(whole[:-2]).load().tobytes() == ImageSource(whole).load().tobytes()
    for length in np.random.default_rng(0).integers(3, len(whole) - 20, 20):
        with pytest.raises(UnreadableImage, match="cut off"):
            ImageSource(whole[:length]).load(8)


def write_dng(path):
    """A sensor's view of the turned picture, through red, green and blue filters, behind a black thumbnail."""
    light = (np.asarray(TURNED.resize((320, 384))) / 255) ** 2.2 * 65535
    rows, columns = np.indices(light.shape[:2])
    mosaic = light[rows, columns, rows % 2 + columns % 2].astype(np.uint16)
    with tifffile.TiffWriter(path) as file:
        tags = [(50706, "B", 4, (1, 4, 0, 0)), (274, "H", 1, 6), (50728, "2I", 3, (1,) * 6)]
        file.write(np.zeros((8, 8, 3), np.uint8), subfiletype=1, subifds=1, extratags=tags)
        file.write(mosaic, photometric="cfa", extratags=[(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))])
    return path


def test_a_raw_file_is_developed_upright_whatever_its_name(tmp_path):
    source = ImageSource(write_dng(tmp_path / "a.DNG"))
    assert list_images(tmp_path) == ["a.DNG"]
    assert (source.load().size, source.load(100).size) == ((384, 320), (192, 160))
    assert np.corrcoef(np.ravel(source.load().resize(PICTURE.size)), np.ravel(PICTURE))[0, 1] > 0.97
    assert ImageSource(source.content.read_bytes()).load().tobytes() == source.load().tobytes()
    with pytest.raises(UnreadableImage):  # and is not its thumbnail
        replace(source, content=source.content.read_bytes()[:50_000]).load()
    assert distance(save(PICTURE, tmp_path / "b.nef", format="TIFF")) == 0


def test_jpeg_xl_is_read_and_only_a_repacked_jpeg_is_turned_by_its_exif(tmp_path):
    import pillow_jxl  # noqa: F401

    assert distance(encoded(PICTURE, "JXL", lossless=True, exif=exif(ORIENTATION))) == 0
    with Image.open(save(TURNED, tmp_path / "a.jpg", exif=exif(ORIENTATION))) as jpeg:
        assert distance(encoded(jpeg, "JXL", lossless_jpeg=True)) < 8


def test_without_its_extra_a_file_names_it_and_is_tried_again_later(tmp_path, monkeypatch):
    raw, jxl = save(PICTURE, tmp_path / "a.nef", format="TIFF"), tmp_path / "b.jxl"
    jxl.write_bytes(b"\xff\x0a" + bytes(50))
    with monkeypatch.context() as patch:
        for module in ("rawpy", "pillow_jxl.JpegXLImagePlugin"):
            patch.setitem(sys.modules, module, None)
        assert [reason[-15:] for reason in unreadable_files([raw, jxl]).values()] == [
            "lookalike[raw]'",
            "lookalike[jxl]'",
        ]
        with pytest.raises(UnreadableImage, match=r"a\.nef cannot be read: it is a camera's RAW file"):
            replace(ImageSource(raw), content=raw.read_bytes()).load()
    assert list(unreadable_files([raw, jxl])) == [1]


def test_a_lack_of_memory_is_no_damage_and_is_not_remembered(tmp_path, monkeypatch):
    def fail(_):
        raise MemoryError

    path = save(PICTURE, tmp_path / "a.png")
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile.ImageFile, "load_prepare", fail)
        assert unreadable_files([path]) == {0: "there was too little free memory to decode it"}
    assert unreadable_files([path]) == {}


def test_a_second_large_picture_waits_for_the_first():
    entered = threading.Event()

    def enter():
        with decoders.gate.room_for(200_000_000):
            entered.set()

    with decoders.gate.room_for(200_000_000):
        threading.Thread(target=enter).start()
        assert distance(encoded(PICTURE, "PNG")) == 0  # a small one fits beside it
        assert not entered.wait(0.05)
    assert entered.wait(30)


def test_pillows_limit_does_not_apply_and_is_left_as_it_was(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(distance, [encoded(PICTURE, "TIFF")] * 40)) == {0}
    assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == (100, filters)


def test_importing_leaves_pillow_and_the_warnings_alone():
    state = "(Image.MAX_IMAGE_PIXELS, list(warnings.filters), 'HEIF' in Image.OPEN)"
    script = f"import warnings, numpy; from PIL import Image; a = {state}; import lookalike.images.decode"
    script += f"; assert a == {state}"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("size", [(64, 64), (96, 72), (1100, 7), (301, 9000)])
@pytest.mark.parametrize("boxed", [False, True])
def test_a_jpeg_xl_file_is_measured_before_it_is_decoded(size, boxed, monkeypatch):
    plugin = pytest.importorskip("pillow_jxl.JpegXLImagePlugin")
    Image.new("RGB", size).save(file := io.BytesIO(), "JXL", use_container=boxed, effort=1)
    assert jxl_size(file) == size
    monkeypatch.setattr(plugin, "JXLImageFile", None)
    with pytest.raises(UnreadableImage, match="more than the limit"):
        ImageSource(file.getvalue(), most_pixels=size[0] * size[1] - 1).load()
