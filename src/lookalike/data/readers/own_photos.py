"""A user's photos. Files that cannot be read are skipped and listed, before any split is made."""

from lookalike.data.listing import unreadable_files
from lookalike.data.manifest import PhotoList, read_folder, read_manifest
from lookalike.data.module import RetrievalDataModule
from lookalike.data.records import Records, id_array
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.data.splits import train_and_test
from lookalike.errors import LookalikeError


class Folder(RetrievalDataModule):
    def read(self) -> RetrievalSet:
        if self.location.is_file():
            raise LookalikeError(f"{self.path} is a file. Use data=manifest for a CSV file, or give a folder.")
        return _with_roles("folder", read_folder(self.location), self.split_seed)


class Manifest(RetrievalDataModule):
    def read(self) -> RetrievalSet:
        if self.location.is_dir():
            raise LookalikeError(f"{self.path} is a folder. Use data=folder, or give a CSV file.")
        listed = read_manifest(self.location)
        has_splits = any(photo.roles for photo in listed.photos.values())
        for name, photo in sorted(listed.photos.items(), key=lambda item: item[1].row or 0):
            if not (listed.root / name).is_file():
                raise LookalikeError(
                    f"{self.path}, row {photo.row}: there is no file {name}. Paths are relative to the manifest."
                )
            if has_splits and not photo.roles:
                raise LookalikeError(f"{self.path}, row {photo.row} has no split. Give every row one, or none.")
        return _with_roles("manifest", listed, self.split_seed)


def _with_roles(name: str, listed: PhotoList, seed: int) -> RetrievalSet:
    names = list(listed.photos)
    unreadable = unreadable_files([listed.root / name for name in names])
    skipped = {names[position]: reason for position, reason in unreadable.items()}
    photos = {name: photo for name, photo in listed.photos.items() if name not in skipped}
    if not photos:
        raise LookalikeError(f"There is no readable photo in {listed.root}. Check data.path.")
    records = Records.of(listed.root, list(photos), [photo.label for photo in photos.values()], as_viewed=True)
    train, val, query, gallery = (
        id_array(image for image, photo in enumerate(photos.values()) if role in photo.roles)
        for role in ("train", "val", "query", "gallery")
    )
    if not any(photo.roles for photo in photos.values()):
        train, query = train_and_test(records, seed)
        gallery = query
    if bool(len(query)) != bool(len(gallery)):
        have, lack = ("query", "gallery") if len(query) else ("gallery", "query")
        raise LookalikeError(f"The data has {have} rows but no {lack} rows. Add some, or use test, which is both.")
    return RetrievalSet(name, records, train, val, query, gallery, parents=listed.parents, skipped=skipped)
