import math
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps
from support import CLASSES, crop, photograph, save

from lookalike.cli.photo_commands import DUPLICATE_SIMILARITY
from lookalike.duplicates.groups import find_duplicates


def groups(folder, similarity=DUPLICATE_SIMILARITY):
    found = find_duplicates([path for path in folder.iterdir() if path.is_file()], similarity)
    return [[path.name for path in group] for group in found.groups]


def form(total):
    page = Image.new("RGB", (420, 300), "white")
    text = "The same words on every page\n" * 8 + f"Total: {total}"
    ImageDraw.Draw(page).multiline_text((30, 30), text, "black", ImageFont.load_default(20))
    return page


def mask(seed):
    return Image.fromarray((np.asarray(crop("coffee", seed).convert("L")) > 100).astype(np.uint8))


DIFFERENT = {
    "one digit": lambda n: form(135 + n),
    "a wide border": lambda n: ImageOps.expand(crop("coffee", n), 200, "white"),
    "dark in a white border": lambda n: ImageOps.expand(crop("coffee", n).point(lambda v: v // 10), 50, "white"),
    "a burst": lambda n: photograph("chelsea").crop((2 * n, 0, 300 + 2 * n, 200)),
    "colours": lambda n: ImageEnhance.Color(crop("coffee", 0)).enhance(n / 2),
    "plain shades": lambda n: Image.new("L", (64, 64), 100 + 5 * n),
    "masks of 0 and 1": mask,
}


@pytest.mark.parametrize("kind", DIFFERENT)
def test_pictures_that_share_most_of_their_pixels_stay_apart(tmp_path, kind):
    for number in range(3):
        save(DIFFERENT[kind](number), tmp_path / f"{number}.png")
    assert groups(tmp_path) == []


def test_a_lower_similarity_finds_more(tmp_path):
    for number in range(2):
        save(photograph("chelsea").crop((number, 0, 300 + number, 200)), tmp_path / f"{number}.png")
    assert (len(groups(tmp_path)), len(groups(tmp_path, similarity=0.05))) == (0, 1)


@pytest.mark.parametrize("method", ["BICUBIC", "LANCZOS", "BILINEAR", "NEAREST", "reduce"])
def test_a_small_copy_finds_its_original_however_it_was_shrunk(tmp_path, method):
    for name, picture in {
        "a": form(135),
        "b": form(136),
        "c": photograph("rocket"),
        "d": photograph("chelsea"),
    }.items():
        half = picture.width // 2, picture.height // 2
        small = picture.reduce(2) if method == "reduce" else picture.resize(half, Image.Resampling[method])
        save(picture, tmp_path / f"{name}.tif")
        save(small, tmp_path / f"{name}.jpg", quality=60)
    assert groups(tmp_path) == [[f"{name}.tif", f"{name}.jpg"] for name in "abcd"]


def test_a_blurred_copy_joins_no_two_pictures_even_as_the_largest_file(tmp_path):
    for total in (135, 136):
        save(form(total), tmp_path / f"{total}.png")
    with save(form(135).resize((42, 30)), tmp_path / "thumbnail.bmp").open("ab") as file:
        file.write(bytes(100_000))
    (group,) = groups(tmp_path)
    assert (group[1], len(group)) == ("thumbnail.bmp", 2)


def test_many_copies_make_one_group(tmp_path):
    for side in range(100, 140):
        save(photograph("astronaut").resize((side, side)), tmp_path / f"{side}.jpg")
    (group,) = groups(tmp_path)
    sizes = [math.prod(Image.open(tmp_path / name).size) for name in group]
    assert (len(group), sizes) == (40, sorted(sizes, reverse=True))


@pytest.mark.parametrize("ending", ["gif", "tif", "webp", "png"])
def test_files_of_several_frames_are_copies_only_if_their_bytes_are(tmp_path, ending):
    for name in ("coffee", "rocket"):
        save(crop("chelsea", 0), tmp_path / f"{name}.{ending}", save_all=True, append_images=[crop(name, 0)])
    save(crop("chelsea", 0), tmp_path / "still.png")
    shutil.copy(tmp_path / f"rocket.{ending}", tmp_path / f"rocket2.{ending}")
    assert groups(tmp_path) == [[f"rocket.{ending}", f"rocket2.{ending}"]]


def test_a_link_is_no_copy_and_the_file_goes_by_its_own_name(tmp_path):
    photo = save(crop("coffee", 0), tmp_path / "photo.png")
    (tmp_path / "link.png").symlink_to(photo)
    os.link(photo, tmp_path / "second name.png")
    assert groups(tmp_path) == []
    save(crop("coffee", 0), tmp_path / "copy.jpg")
    assert groups(tmp_path) == [["photo.png", "copy.jpg"]]


@pytest.mark.usefixtures("tiny_default_backbone")
def test_the_command_judges_the_files_as_they_are_now_and_deletes_nothing(lookalike, tmp_path):
    for name in CLASSES:
        save(photograph(name), tmp_path / f"photos/{name}.png")
        save(crop(name, 2), tmp_path / f"photos/{name} detail.png")
    for name in ("rocket copy.png", "edited.png", "gone.png"):
        shutil.copy("photos/rocket.png", f"photos/{name}")
    brighter = ImageEnhance.Brightness(photograph("coffee").resize((200, 133))).enhance(1.2)
    save(brighter, tmp_path / "photos/small.jpg", quality=40)
    Path("photos/album").symlink_to(save(crop("rocket", 7), tmp_path / "photos/trip/a.png").parent)
    lookalike("index", "photos", "index")
    save(crop("coffee", 5), Path("photos/edited.png"))
    Path("photos/gone.png").unlink()

    outcome = lookalike("duplicates", "index", "--json")
    found = [[Path(path).name for path in group] for group in outcome.json_lines()]
    assert found == [["coffee.png", "small.jpg"], ["rocket copy.png", "rocket.png"]]
    assert "gone.png: no such file" in outcome.err
    assert len(list(Path("photos").iterdir())) == 13


def test_two_night_shots_of_a_clock_stay_apart_though_one_is_small(real_data, tmp_path):
    first, second = (real_data / f"holidays/jpg/{number}.jpg" for number in (128300, 128301))
    small = save(Image.open(second).resize((200, 150)), tmp_path / "small.jpg", quality=60)
    assert find_duplicates([first, small], DUPLICATE_SIMILARITY).groups == []


def test_real_photos_of_one_thing_stay_apart_and_their_copies_are_found(real_data, tmp_path):
    bikes = sorted(real_data.glob("caltech101/*/Motorbikes/*.jpg"))[:40]
    originals = bikes + sorted(real_data.glob("ukbench/**/*.jpg"))[:40]
    copies = {}
    for number, path in enumerate(originals):
        photo = Image.open(path)
        copies[path] = save(photo.resize((photo.width // 2, photo.height // 2)), tmp_path / f"{number}.jpg", quality=60)
    found = find_duplicates([*copies, *copies.values()], DUPLICATE_SIMILARITY).groups
    assert all(group == [group[0], copies[group[0]]] for group in found)
    assert len(found) >= 0.95 * len(originals)


def test_the_picture_of_most_pixels_comes_first(tmp_path):
    original = save(crop("coffee", 0, (600, 450)), tmp_path / "original.jpg")
    shrunk = save(Image.open(original).resize((300, 225)), tmp_path / "shrunk.png")
    assert shrunk.stat().st_size > original.stat().st_size
    found = find_duplicates([shrunk, original], DUPLICATE_SIMILARITY)
    assert (found.groups, found.sizes[original]) == ([[original, shrunk]], (600, 450))
