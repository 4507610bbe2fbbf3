import datasets
import pytest
from support import CLASSES, folder_data, metrics, plain_trainer, tiny_backbone
from torch.utils.data import DataLoader
from torchvision.transforms.functional import pil_to_tensor

from lookalike import HDSH, HuggingFace, LookalikeError


def data_set(files, names=CLASSES):
    features = datasets.Features(img=datasets.Image(), kind=datasets.ClassLabel(names=list(names)))
    return datasets.Dataset.from_dict(
        {"img": list(map(str, files)), "kind": [file.parent.name for file in files]}, features
    )


def test_a_saved_data_set_scores_as_its_files_do(lookalike, photos, tmp_path):
    splits = {"train": sorted(photos.glob("*/0[0-5].jpg")), "test": sorted(photos.glob("*/1*.jpg"))}
    datasets.DatasetDict({name: data_set(files) for name, files in splits.items()}).save_to_disk("saved")
    for name, files in splits.items():
        for file in files:
            (link := tmp_path / "files" / name / file.parent.name / file.name).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
    lookalike.train("hub", "model=sum", "data=huggingface", "data.path=saved", "data.val_fraction=0")
    lookalike.train("folder", "model=sum", *folder_data("files"), "data.val_fraction=0")
    assert metrics("hub")["map"] == pytest.approx(metrics("folder")["map"], abs=1e-4)
    assert metrics("hub")["num_queries"] == 8


def test_one_split_is_drawn_and_a_missing_label_is_none(photos):
    rows = data_set(sorted(photos.glob("*/*.jpg"))).map(
        lambda _, row: {"kind": row // 12 if row else -1}, with_indices=True
    )
    dataset = HuggingFace(rows).dataset
    assert (dataset.records.class_names, len(dataset.query)) == (list(CLASSES), 23)
    with pytest.raises(LookalikeError, match=r"data\.label_column=sort is none of the columns"):
        HuggingFace(rows, label_column="sort").read()


def test_its_own_loader_of_dicts_trains_and_is_scored(photos):
    rows = data_set(sorted(photos.glob("*/*.jpg"))).rename_column("kind", "label")
    rows.set_transform(lambda batch: batch | {"img": [pil_to_tensor(image) for image in batch["img"]]})
    loader, trainer = DataLoader(rows, 16, shuffle=True), plain_trainer()
    trainer.fit(model := HDSH(tiny_backbone()), loader)
    assert trainer.test(model, loader, verbose=False)[0]["test/num_queries"] == 48
    with pytest.raises(LookalikeError, match=r"dict of photo, label.*one key for its images"):
        trainer.test(model, DataLoader([{"photo": 1, "label": 1}]))
