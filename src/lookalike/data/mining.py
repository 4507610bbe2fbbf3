"""Training batches with hard negatives from the whole training set, mined anew in each epoch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lookalike.data.sampling import TrainingBatches
from lookalike.processes import joined_arrays
from lookalike.ranks import own_share
from lookalike.relevance import relevant
from lookalike.search import Descriptors, Gallery
from lookalike.threads import chunks

Embed = Callable[[np.ndarray], np.ndarray]  # from sorted ids to their unit vectors, on every process

_CHOICE = 8  # the very hardest negative is often a wrong label, so one of several is drawn
_DEEPEST = 1024


class HardBatches(TrainingBatches):
    """Balanced batches in which every second turn goes to the class of a hard negative of the turn before.

    That turn starts with the negative itself. Each process searches for its share of the anchors, and all end up
    with the same stream.
    """

    def __init__(self, labels: np.ndarray, embed: Embed, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._labels, self._embed = labels, embed

    def turns(self, random: np.random.Generator) -> np.ndarray:
        turns = super().turns(random)
        group_of = {image: group for group in self.groups for image in group.tolist()}
        following = turns[1::2]
        for turn, negatives in zip(following, self._negatives(turns[: 2 * len(following) : 2, 0]), strict=True):
            if len(negatives := negatives[negatives >= 0]):
                hard = int(random.choice(negatives))
                others = group_of[hard][group_of[hard] != hard]
                turn[:] = np.resize([hard, *random.permutation(others)], len(turn))
        return turns

    def _negatives(self, anchors: np.ndarray) -> np.ndarray:
        """(anchors, _CHOICE): the nearest images that share no label with each, or -1."""
        ids = np.sort(np.concatenate(self.groups))
        vectors, labels = Descriptors(self._embed(ids)), self._labels[ids]
        gallery = Gallery(vectors, threads=torch.get_num_threads())
        depth = min(max(map(len, self.groups)) + _CHOICE, _DEEPEST)
        own = np.searchsorted(ids, anchors[own_share(len(anchors))])
        found = np.full((len(own), _CHOICE), -1)
        for rows in chunks(range(len(own))):
            for row, hits in zip(rows, gallery.search(vectors[own[rows]], depth).positions, strict=True):
                wrong = hits[~relevant(labels[own[[row]]], labels[hits])[0]][:_CHOICE]
                found[row, : len(wrong)] = ids[wrong]
        return joined_arrays([found])
