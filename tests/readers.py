"""Every reader of files that others wrote, each with a small sound file to start from, for fuzzing."""

import pickle

import layouts
import numpy as np

from lookalike.data.datasets.cifar10 import _read_batch
from lookalike.data.datasets.fine_grained import Cars196, Cub200
from lookalike.data.datasets.imagenet import ImageNet
from lookalike.data.datasets.instances import Holidays
from lookalike.data.datasets.landmarks import Oxford5k, RevisitedOxford
from lookalike.data.datasets.lists import Lists
from lookalike.data.datasets.own_photos import Manifest
from lookalike.data.datasets.products import InShop, OnlineProducts
from lookalike.data.sources.table import read_hierarchy
from lookalike.evaluation.foreign import NamedSignatures, score_result_file


def _whole(reader, layout, file, path="", **options):
    def target(folder):
        layout(folder)

        def read():
            dataset = reader(path=folder / path, allow_partial=True, **options).dataset
            return dataset.overview, dataset.split_digest, dataset.test, dataset.validation

        return next(folder.rglob(file)), read

    return target


def _manifest(folder):
    layouts.holidays(folder)
    (folder / "a.csv").write_text(
        "path,label,parent,split,is_query,is_gallery,x_1,x_2,y_1,y_2\n"
        'jpg/100000.jpg,"a;b",c,train,,,,,,\njpg/100001.jpg,a,c,train,,,,,,\n'
        "jpg/100100.jpg,a,,validation,True,False,1,20,2,30\njpg/100101.jpg,b,d,validation,1,1,,,,\n"
    )


def _hierarchy(folder):
    (file := folder / "a.txt").write_text("parent child\nprimate lemur\nanimal primate\n")
    return file, lambda: read_hierarchy(file, ["lemur"])


def _rotations(folder):
    layouts.holidays(folder)
    (file := folder / "a.csv").write_text("name;clockwise\n100001.jpg;90\n")
    return file, Holidays(path=folder, allow_partial=True, rotations=file).read


def _result_file(folder):
    layouts.holidays(folder)
    dataset = Holidays(path=folder, allow_partial=True).dataset
    (file := folder / "a.dat").write_text("".join(f"100{n}00.jpg 0 100{n}01.jpg 3 100{n}02.jpg\n" for n in range(4)))
    return file, lambda: score_result_file(file, dataset.test, dataset.records)


def _array(folder):
    (folder / "a.txt").write_text("a.jpg\nb.jpg\n")
    np.save(file := folder / "a.npy", np.array([[0.5, 2], [3, 4]], np.float32))
    return file, lambda: NamedSignatures.read(file, None)


def _cifar_batch(folder):
    batch = {b"data": np.zeros((1, 3072), np.uint8), b"labels": [3]}
    (file := folder / "data_batch_1").write_bytes(pickle.dumps(batch, protocol=3))
    return file, lambda: list(_read_batch(file))


# Each writes its files into a folder, and gives the one to change and a function that reads it.
READERS = {
    "manifest": _whole(Manifest, _manifest, "a.csv", "a.csv", label_separator=";"),
    "hierarchy": _hierarchy,
    "rotations": _rotations,
    "sop": _whole(OnlineProducts, layouts.sop, "Ebay_test.txt"),
    "inshop": _whole(InShop, layouts.inshop, "list_eval_partition.txt"),
    "imagenet table": _whole(ImageNet, lambda folder: layouts.imagenet(folder, "kaggle"), "LOC_val_solution.csv"),
    "lists": _whole(Lists, layouts.lists, "test.txt"),
    "cub images": _whole(Cub200, layouts.cub200, "images.txt"),
    "cub labels": _whole(Cub200, layouts.cub200, "image_class_labels.txt"),
    "cub boxes": _whole(Cub200, layouts.cub200, "bounding_boxes.txt", crop_to_boxes=True),
    "result file": _result_file,
    "array": _array,
    "imagenet labels": _whole(ImageNet, layouts.imagenet, "*_ground_truth.txt"),
    "oxford": _whole(Oxford5k, layouts.oxford5k, "keble_1_query.txt"),
    "revisited": _whole(RevisitedOxford, layouts.roxford5k, "*.pkl"),
    "cifar": _cifar_batch,
    "cars": _whole(Cars196, layouts.cars196, "*.mat", crop_to_boxes=True),
    "imagenet classes": _whole(ImageNet, layouts.imagenet, "*.mat"),
}
