"""Each benchmark's official layout of folders and files, with a few tiny images."""

import pickle

import numpy as np
from scipy.io import savemat
from support import CLASSES, crop, save

from lookalike.data.readers.cifar10 import CLASSES as CIFAR_CLASSES

WNIDS = [f"n0144{number:04}" for number in range(4)]


def picture(path, kind, number, size=(48, 40)):
    return save(crop(CLASSES[kind % len(CLASSES)], number, size), path, format="JPEG")


def holidays(folder):
    for group in range(4):
        for member in range(3):
            picture(folder / f"jpg/{1000 + group}{member:02}.jpg", group, member)


def landmarks(folder, places, image_folder, query_prefix=""):
    (folder / "gt").mkdir(parents=True)
    for kind, (place, stem) in enumerate(places.items()):
        names = [f"{stem}_{number:06}" for number in range(5)]
        for number, name in enumerate(names):
            picture(
                folder / image_folder.format(place) / f"{name}.jpg", kind, number, (48, 40) if number else (1024, 64)
            )
        lists = {
            "query": [f"{query_prefix}{names[0]} 10.5 2 900 60"],
            "good": names[:2],
            "ok": names[2:4],
            "junk": names[4:],
        }
        for part, lines in lists.items():
            (folder / f"gt/{place}_1_{part}.txt").write_text("\n".join(lines) + "\n")


def oxford5k(folder):
    landmarks(folder, {"all_souls": "all_souls", "keble": "oxford"}, "jpg", "oxc1_")


def oxford105k(folder):
    oxford5k(folder)
    for number in range(3):
        picture(folder / f"oxc1_100k/new/new_{number:06}.jpg", 3, number)
    (folder / "oxc1_100k/new/new_000801.jpg").write_text("broken")


def paris6k(folder):
    landmarks(folder, {"louvre": "paris_louvre", "eiffel": "paris_eiffel"}, "paris/{}")
    (folder / "paris/louvre/paris_louvre_000136.jpg").write_text("<html>302 Found</html>")


def revisited(folder, name, stems):
    lists = [{"bbx": [10, 2, 900, 60], "easy": [at, at + 1], "hard": [at + 2], "junk": [at + 3]} for at in (0, 4)]
    gallery = [f"{stem}_{number:06}" for stem in stems for number in range(1, 5)]
    truth = {"imlist": gallery, "qimlist": [f"{stem}_000000" for stem in stems], "gnd": lists}
    (folder / f"gnd_{name}.pkl").write_bytes(pickle.dumps(truth, protocol=2))


def roxford5k(folder):
    oxford5k(folder)
    revisited(folder, "roxford5k", ["all_souls", "oxford"])


def rparis6k(folder):
    paris6k(folder)
    revisited(folder, "rparis6k", ["paris_louvre", "paris_eiffel"])


def ukbench(folder):
    for number in range(12):
        for part in ("full", "thumbnails"):
            picture(folder / f"{part}/ukbench{number:05}.jpg", number // 4, number)


def caltech101(folder):
    for kind, name in enumerate(["accordion", "Faces", "BACKGROUND_Google"]):
        for number in range(1, 7):
            picture(folder / f"101_ObjectCategories/{name}/image_{number:04}.jpg", kind, number)


def caltech256(folder):
    folder /= "256_ObjectCategories"
    for kind, name in enumerate(["056.dog", "198.spider", "201.starfish", "256.toad", "257.clutter"]):
        for number in range(1, 6):
            picture(folder / f"{name}/{name[:3]}_{number:04}.jpg", kind, number)
    picture(folder / "056.dog/greg/vision309/stray.jpg", 0, 0)
    (folder / "198.spider/RENAME2").write_text("#!/bin/sh")


def cifar_pixels(number):
    return np.asarray(crop(CLASSES[number % 4], number, (32, 32)))


def cifar10(folder, binary=False):
    folder /= "cifar-10-batches-bin" if binary else "cifar-10-batches-py"
    folder.mkdir(parents=True)
    for name, numbers in {"data_batch_1": range(40), "test_batch": range(40, 60)}.items():
        rows = np.stack([cifar_pixels(number).transpose(2, 0, 1).ravel() for number in numbers])
        labels = [number % len(CIFAR_CLASSES) for number in numbers]
        if binary:
            np.column_stack([labels, rows]).astype(np.uint8).tofile(folder / f"{name}.bin")
        else:
            (folder / name).write_bytes(pickle.dumps({b"data": rows, b"labels": labels}, protocol=2))


def imagenet(folder, labels_from="devkit"):
    for kind, wnid in enumerate(WNIDS):
        for number in range(4):
            picture(folder / f"train/{wnid}/{wnid}_{number}.JPEG", kind, number)
        picture(
            folder / "val" / (wnid if labels_from == "folders" else "") / f"ILSVRC2012_val_{kind + 1:08}.JPEG", kind, 9
        )
    if labels_from == "kaggle":
        rows = [f"ILSVRC2012_val_{kind + 1:08},{wnid} 1 2 3 4" for kind, wnid in enumerate(WNIDS)]
        (folder / "LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *rows]))
    if labels_from == "devkit":  # whose numbers are not in the order of the classes' names
        kit = folder / "ILSVRC2012_devkit_t12/data"
        kit.mkdir(parents=True)
        synsets = np.array(list(enumerate(reversed(WNIDS), 1)), [("ILSVRC2012_ID", "O"), ("WNID", "O")])
        savemat(kit / "meta.mat", {"synsets": synsets})
        (kit / "ILSVRC2012_validation_ground_truth.txt").write_text("4\n3\n2\n1\n")


def imagenet100(folder):
    imagenet(folder)
    lists = {
        "train": lambda kind: [f"image/{WNIDS[kind]}_{number}" for number in range(2)],
        "database": lambda kind: [f"image/{WNIDS[kind]}_{number}" for number in range(4)],
        "test": lambda kind: [f"val_image/ILSVRC2012_val_{kind + 1:08}"],
    }
    for name, stems in lists.items():
        lines = [f"/elsewhere/{stem}.JPEG {flags}" for kind, flags in enumerate(["1 0", "0 1"]) for stem in stems(kind)]
        (folder / f"{name}.txt").write_text("\n".join(lines))
