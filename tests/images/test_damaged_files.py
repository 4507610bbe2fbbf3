"""Whatever a file holds, its reader gives a result or a LookalikeError."""

import io
import random
from contextlib import suppress

import pytest
from readers import READERS
from support import crop

from lookalike.errors import LookalikeError
from lookalike.images.decode import ImageSource, UnreadableImage

PIECES = (b"\n", b'"', b",", b" ", b"\0", b"\xff", b"-1", b"nan", b"1e999", b"9" * 30, b"../", b"\xc2\xb2", b"x" * 300)


def damaged(content, seed):
    draw, content = random.Random(seed), bytearray(content)
    for _ in range(draw.randint(1, 3)):
        at = draw.randrange(len(content) + 1)
        content[at : at + draw.choice([0, 1, 1, 4, len(content)])] = draw.choice([*PIECES, b"", draw.randbytes(1)])
    return bytes(content)


@pytest.mark.parametrize(
    "name", [name for name in READERS if name not in ("cars", "imagenet classes", "imagenet labels")]
)
def test_a_damaged_file_gives_a_result_or_a_message(tmp_path, name):
    file, read = READERS[name](tmp_path)
    sound, refused = file.read_bytes(), 0
    read()
    for seed in range(40):
        file.write_bytes(damaged(sound, seed))
        try:
            read()
        except LookalikeError:
            refused += 1
    assert refused


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("revisited", lambda _: b"\x80\2Nr\xff\xff\xff\x7f.", "more memory than it could fill"),
        ("cifar", lambda _: b"\x80\4\x8e" + (1 << 35).to_bytes(8, "little"), "cannot be read"),
        ("imagenet table", lambda sound: sound.replace(b"00000002", b"0n"), "do not cover"),
        ("imagenet labels", lambda _: b"4\n34\n2\n1\n", "do not cover"),
        ("imagenet classes", lambda sound: sound[:200], "not a whole MATLAB file"),
        # A text's type, set to one that there is not: SciPy reads outside its table of types.
        (
            "cars",
            lambda sound: sound.replace(b"\x10\0\0\0\5\0\0\0", b"\x10\xf0\0\0\5\0\0\0"),
            "not a whole MATLAB file",
        ),
        ("array", lambda sound: sound.replace(b"(2, 2), }" + b" " * 10, b"(99999999999, 2), }"), "not a NumPy array"),
        ("result file", lambda sound: sound.replace(b" 3 ", b" " + b"9" * 30 + b" "), "line 1"),
        ("oxford", lambda sound: sound.replace(b"10.5", b"nan"), "four numbers"),
    ],
)
def test_files_that_once_crashed_a_reader(tmp_path, name, change, message):
    file, read = READERS[name](tmp_path)
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(LookalikeError, match=message):
        read()


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "GIF", "TIFF"])
def test_a_damaged_picture_is_read_as_rgb_or_called_unreadable(file_format):
    crop("coffee", 0, (12, 10)).save(sound := io.BytesIO(), file_format)
    for seed in range(60):
        with suppress(UnreadableImage):
            assert ImageSource(damaged(sound.getvalue(), seed)).load(4).mode == "RGB"
