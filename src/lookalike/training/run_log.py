"""The messages that a model has shown its user, and counts of the work that it has done."""

import warnings
from dataclasses import dataclass, field

from pytorch_lightning.utilities import rank_zero_info, rank_zero_only

from lookalike.errors import LookalikeWarning
from lookalike.terminal import note


@dataclass
class RunLog:
    """What a run reports about a model besides its figures. The counts are those of this process.

    Attributes:
        notes: every message so far. A report repeats them.
        silent: record the messages without showing them, as a trial does.
        backbone_seconds: the time that the backbone takes for one image. `teacher_seconds` is the teacher's.
    """

    notes: list[str] = field(default_factory=list)
    silent: bool = False
    images_encoded: int = 0
    head_seconds: float = 0.0
    head_images: int = 0
    backbone_seconds: float | None = None
    teacher_seconds: float | None = None
    cache_size_shown: bool = False

    def note(self, text: str) -> None:
        """Tells the user what was guessed or changed. The same text is shown only once."""
        if self._record(text):
            rank_zero_info(text)

    def warn(self, text: str) -> None:
        """Like `note`, but as a `LookalikeWarning`, for what the user should act on."""
        if self._record(text):
            warnings.warn(text, LookalikeWarning, stacklevel=2)

    def show_cache_size(self, text: str | None, is_lacking: bool) -> None:
        """Shows the first such message of a run. It becomes one of the notes only if space is lacking."""
        if text and not self.cache_size_shown:
            self.cache_size_shown = True
            if is_lacking:
                self.warn(text)
            else:
                rank_zero_only(note)(text)

    @property
    def images_per_second(self) -> float | None:
        """The speed of the backbone and the head together, on one device and without decoding."""
        if not self.backbone_seconds or not self.head_images:
            return None
        return 1 / (self.backbone_seconds + self.head_seconds / self.head_images)

    def _record(self, text: str) -> bool:
        """Returns whether the text is to be shown."""
        if text in self.notes:
            return False
        self.notes.append(text)
        return not self.silent
