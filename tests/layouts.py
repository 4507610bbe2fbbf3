"""Each benchmark's official layout of folders and files, with a few tiny images."""

import pickle

import numpy as np
from scipy.io import savemat
from support import CLASSES, crop, save

from lookalike.data.datasets.cifar10 import CLASSES as CIFAR_CLASSES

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
            (folder / name).write_bytes(pickle.dumps({b"data": np.asfortranarray(rows), b"labels": labels}, protocol=2))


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


def lists(folder, start=""):
    """Image n shows label n % 2, and every third the last label too."""
    for name, numbers in {"train": range(6), "test": range(6, 8), "database": range(8, 14)}.items():
        for number in numbers:
            picture(folder / f"images/{number} a.jpg", number % 2, number)
        lines = [f"{start}images/{n} a.jpg {1 - n % 2} {n % 2} {int(n % 3 == 0)}\n" for n in numbers]
        (folder / f"{name}.txt").write_text("".join(lines))


def nuswide(folder):
    lists(folder, start="/home/author/data/")


coco = mirflickr = nuswide


def cub200(folder):
    folder /= "CUB_200_2011"
    classes = {1: "001.Albatross", 100: "100.Pelican", 101: "101.Pewee", 200: "200.Yellowthroat"}
    images = [(number, f"{name}/{name[4:]}_{n}.jpg") for number, name in classes.items() for n in range(4)]
    for image, (_, path) in enumerate(images):
        picture(folder / "images" / path, image // 4, image)
    columns = {
        "images": [path for _, path in images],
        "image_class_labels": [number for number, _ in images],
        "train_test_split": [1, 0, 0, 0] * 4,
        "bounding_boxes": ["4.0 2.0 30.0 20.0"] * 16,
    }
    for name, values in columns.items():
        (folder / f"{name}.txt").write_text("".join(f"{image} {value}\n" for image, value in enumerate(values, 1)))
    (folder / "classes.txt").write_text("".join(f"{number} {name}\n" for number, name in classes.items()))


def cars196(folder, devkit=False):
    def annotations(rows, *fields):
        columns = ("bbox_x1", "bbox_y1", "bbox_x2", "bbox_y2", "class", *fields)
        return {"annotations": np.array([(5, 3, 34, 22, *row) for row in rows], [(name, "O") for name in columns])}

    names = {"class_names": np.array([f"Car {number}" for number in range(1, 197)], object)}
    cars = [(number, f"{number:03}{n:02}.jpg", n > 0) for number in (1, 98, 99, 196) for n in range(4)]
    for image, (_, name, is_test) in enumerate(cars):
        picture(folder / (("cars_train", "cars_test")[is_test] if devkit else "car_ims") / name, image // 4, image)
    if devkit:
        (folder / "devkit").mkdir()
        savemat(folder / "devkit/cars_meta.mat", names)
        for is_test, file in enumerate(["devkit/cars_train_annos.mat", "cars_test_annos_withlabels.mat"]):
            savemat(folder / file, annotations([car[:2] for car in cars if car[2] == is_test], "fname"))
    else:
        rows = [(number, f"car_ims/{name}", int(is_test)) for number, name, is_test in cars]
        savemat(folder / "cars_annos.mat", names | annotations(rows, "relative_im_path", "test"))


def sop(folder):
    folder /= "Stanford_Online_Products"
    for part, products in {"train": (1, 2), "test": (3, 4)}.items():
        rows = [(product, f"mug_final/{product}_{n}.JPG") for product in products for n in range(3)]
        for image, (product, path) in enumerate(rows):
            picture(folder / path, product, image)
        lines = [f"{image} {product} 1 {path}\n" for image, (product, path) in enumerate(rows, 1)]
        (folder / f"Ebay_{part}.txt").write_text("image_id class_id super_class_id path\n" + "".join(lines))


def inshop(folder, images="img"):
    lines = ["12", "image_name item_id evaluation_status"]
    for item in range(4):
        for view, part in enumerate(["train"] * 3 if item < 2 else ["query", "gallery", "gallery"]):
            path = f"WOMEN/Dresses/id_{item:08}/01_{view}_front.jpg"
            picture(folder / "Img" / images / path, item, view)
            lines.append(f"{'img/' + path:<70}id_{item:08} {part}")
    (folder / "Eval").mkdir(exist_ok=True)
    (folder / "Eval/list_eval_partition.txt").write_text("\r\n".join(lines))
