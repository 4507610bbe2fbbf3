"""What all public benchmarks share: a fixed list of images, which a copy may fall short of."""

from lookalike.data.module import RetrievalDataModule
from lookalike.errors import LookalikeError


class Benchmark(RetrievalDataModule):
    def is_partial(self, title: str, *, expected: int, found: int) -> bool:
        """Whether the copy lacks images. It may only with `data.allow_partial`."""
        if found == 0:
            raise LookalikeError(f"{self.path} holds none of {title}'s images. Check data.path.")
        if found > expected:
            raise LookalikeError(
                f"{title} has {expected:,} images, but {self.path} holds {found:,}. Remove the others."
            )
        if found < expected and not self.allow_partial:
            raise LookalikeError(
                f"{title} has {expected:,} images, but {self.path} holds {found:,}. "
                "Complete the copy, or score it as partial with data.allow_partial=true."
            )
        return found < expected
