"""A user's photos as DataModules. Files that cannot be read are skipped and listed, before any split is made."""

from collections.abc import Sequence
from dataclasses import dataclass

from lookalike.data.module import RetrievalDataModule
from lookalike.data.own_sets import folder_set, manifest_set
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.sources.addresses import is_address
from lookalike.data.sources.remote import allowed_by
from lookalike.data.sources.source import is_pattern, open_source
from lookalike.errors import LookalikeError


class Folder(RetrievalDataModule):
    """Photos in a folder for each class, or with no labels at all.

    Folders such as `train/cats` and `test/cats` give the split. Otherwise half of each class is tested.

    Example:
        ```python
        data = Folder(path="photos")
        print(data.dataset.overview)
        ```
    """

    def read(self) -> RetrievalSet:
        if not is_address(self.path) and self.location.is_file():
            raise LookalikeError(f"{self.path} is a file. Use data=manifest for a table, or give a folder.")
        return folder_set(open_source(self.path), self.split_seed)


@dataclass(kw_only=True, eq=False)
class Manifest(RetrievalDataModule):
    """Photos listed in a table with the column `path` and, if wanted, `label`, `parent` and `split`.

    It is CSV, Parquet, JSON Lines or WebDataset shards, on disk or behind an address such as `s3://`. An index is a
    table too.

    Attributes:
        label_separator: what stands between several labels in one cell, such as `;`.
        allow: the kinds of address that its cells may name, such as `s3`, or beginnings of addresses.

    Example:
        ```python
        data = Manifest(path="photos.csv", label_separator=";")
        ```
    """

    label_separator: str | None = None
    allow: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        allowed_by(self.allow or ())

    def read(self) -> RetrievalSet:
        if self.path is None or not (is_address(self.path) or is_pattern(str(self.path))):
            _ = self.location  # says what is wrong with it
        if (source := open_source(self.path, self.label_separator, self.allow or ())).is_folder:
            raise LookalikeError(f"{self.path} is a folder of photos. Use data=folder, or give a table.")
        return manifest_set(source, self.split_seed)
