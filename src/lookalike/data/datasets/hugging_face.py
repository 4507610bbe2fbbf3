"""Data sets of Hugging Face's `datasets` library."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lookalike.cache.folder import part_folder
from lookalike.data.module import RetrievalDataModule
from lookalike.data.own_sets import with_roles
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sources.layout import roles_of
from lookalike.data.sources.photo_list import Photo, PhotoList
from lookalike.data.sources.rows import Notes
from lookalike.errors import LookalikeError, first_line
from lookalike.files import replacing
from lookalike.terminal import progress_bar, some_of

_LABEL_COLUMNS = ("label", "labels")


@dataclass(kw_only=True, eq=False)
class HuggingFace(RetrievalDataModule):
    """A Hugging Face data set: its name on the hub or its folder as `path`, or a `Dataset` or `DatasetDict` itself.

    Splits such as `train`, `validation` and `test` give the roles. With only one, half of each class is tested.
    The pictures are written once into the cache, as files. It needs the `huggingface` extra.

    Attributes:
        subset: which configuration, if the data set has several.
        image_column: None is the only column of images.
        label_column: None is `label` or `labels`, or else the only column of classes.

    Example:
        ```python
        data = HuggingFace(path="uoft-cs/cifar100", label_column="fine_label")
        ```
    """

    path: Any = field(default=None, kw_only=False)
    subset: str | None = None
    image_column: str | None = None
    label_column: str | None = None

    def read(self) -> RetrievalSet:
        splits = self._splits()
        roles = roles_of(splits) if len(splits) > 1 else {}
        if len(splits) > 1 and not roles:
            raise LookalikeError(
                f"None of the splits {some_of(list(splits))} is named train, val or test. Rename them."
            )
        root, entries = part_folder("huggingface"), []
        for name, split in splits.items():
            photos = zip(self._files(split, root), self._labels(split), strict=True)
            entries += [Photo(file, labels, roles.get(name, frozenset())) for file, labels in photos]
        notes = Notes(split_source="the data set's splits" if roles else None)
        return with_roles("huggingface", PhotoList(root, entries, notes), self.split_seed)

    def _splits(self) -> dict[str, Any]:
        try:
            import datasets
        except ModuleNotFoundError:
            raise LookalikeError("Hugging Face data sets need their library: pip install datasets") from None
        if self.path is None:
            raise LookalikeError("Say which data set, with data.path=OWNER/NAME or a folder.")
        loaded = self.path
        if isinstance(loaded, str | Path):
            folder = Path(loaded).expanduser()
            is_saved = (folder / "dataset_dict.json").exists() or (folder / "state.json").exists()
            try:
                loaded = (
                    datasets.load_from_disk(folder) if is_saved else datasets.load_dataset(str(folder), self.subset)
                )
            except Exception as error:  # the hub and each file format have exceptions of their own
                raise LookalikeError(f"{self.path} cannot be loaded: {first_line(error)}. Check data.path.") from error
        if isinstance(loaded, datasets.IterableDataset | datasets.IterableDatasetDict):
            raise LookalikeError("A streamed data set has no rows to draw from. Load it without streaming.")
        splits = loaded if isinstance(loaded, dict) else {"train": loaded}
        return {str(name): split.with_format(None) for name, split in splits.items()}

    def _files(self, split: Any, root: Path) -> list[str]:
        """Each is named by its content, so a changed row is another file, and an unchanged one is written once."""
        from datasets import Image

        if (column := self._column(split, "image_column", Image)) is None:
            raise LookalikeError(
                f"None of the columns {some_of(split.column_names)} holds images. Set data.image_column."
            )
        names = []
        with progress_bar() as bar:
            rows = split.select_columns(column).cast_column(column, Image(decode=False))
            for row in bar.track(rows, description="Reading the data set's pictures"):
                cell = row[column] or {}
                content = cell.get("bytes") or (Path(cell["path"]).read_bytes() if cell.get("path") else b"")
                digest = hashlib.sha256(content).hexdigest()
                names.append(f"{digest[:2]}/{digest[2:32]}")
                if not (root / names[-1]).exists():
                    (root / names[-1]).parent.mkdir(parents=True, exist_ok=True)
                    with replacing(root / names[-1]) as file:
                        file.write(content)
        return names

    def _labels(self, split: Any) -> list[tuple[str, ...]]:
        from datasets import ClassLabel

        named = next((name for name in split.column_names if name.lower() in _LABEL_COLUMNS), None)
        if (column := self._column(split, "label_column", ClassLabel, named)) is None:
            return [()] * len(split)
        feature = split.features[column]
        names = getattr(getattr(feature, "feature", feature), "names", None)
        cells = (cell if isinstance(cell, list) else [cell] for cell in split[column])
        given = ([label for label in cell if label not in (None, -1, "")] for cell in cells)
        return [tuple(names[label] if names else str(label) for label in labels) for labels in given]

    def _column(self, split: Any, key: str, kind: type, usual: str | None = None) -> str | None:
        if (chosen := getattr(self, key) or usual) is not None:
            if chosen not in split.column_names:
                raise LookalikeError(f"data.{key}={chosen} is none of the columns {some_of(split.column_names)}.")
            return str(chosen)
        found = [name for name, feature in split.features.items() if isinstance(feature, kind)]
        if len(found) > 1:
            raise LookalikeError(f"The data set has the columns {some_of(found)}. Choose one, as data.{key}.")
        return next(iter(found), None)
