"""Hierarchical deep semantic hashing (Ou, Ling, Liu and Lei, 2017).

The heads' starting points and the hash head's loss are this project's: docs/methods.md has the reasons.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from lookalike.backbones import Backbone
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.hdsh_head import CLASS_SCALE, HdshHead
from lookalike.encoders.pooled import joined_levels
from lookalike.encoders.readouts import Levels
from lookalike.encoders.transforms import DampedLevels
from lookalike.errors import LookalikeError, require_choice, require_count, require_number
from lookalike.maths.hashing import MAX_BITS, itq, orthogonal_planes
from lookalike.maths.hierarchy import class_similarity
from lookalike.maths.losses import similarity_loss
from lookalike.maths.spectrum import Spectrum
from lookalike.models.supervised import SupervisedModel
from lookalike.models.survey import Survey
from lookalike.search import Rule

MAX_CLASSES = 2**16  # a signature stores a class as a uint16
_MEAN_MOMENTUM = 0.05
_DAMPING_KNEE = 2.0
# ITQ's planes are good already, and fast training on the labelled images alone would undo them.
_HASH_LEARNING_RATES = {"random": 1e-2, "itq": 1e-3}


@dataclass(kw_only=True, eq=False, repr=False)
class HDSH(SupervisedModel):
    num_bits: int = 64
    max_classes: int = 2
    scoring: str = "adaptive"
    threshold: float = 0.01
    bit_threshold: str = "mean"
    weights: Sequence[float] = (0.5, 1.0)
    class_weights: Sequence[float] = (0.5, 1.0)
    hierarchy_weight: float = 0.2
    hash_start: str = "auto"
    hash_learning_rate: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        Rule(self.scoring, self.threshold)  # refuses a wrong one before any work
        require_count("model.num_bits", self.num_bits, least=2, most=MAX_BITS)
        require_count("model.max_classes", self.max_classes)
        require_number("model.hierarchy_weight", self.hierarchy_weight, most=1)
        require_number("model.hash_learning_rate", self.hash_learning_rate or 0)
        require_choice("model.bit_threshold", self.bit_threshold, ("mean", "fixed"))
        require_choice("model.hash_start", self.hash_start, ("auto", "itq", "random"))

    @property
    def head(self) -> HdshHead:
        assert isinstance(self.encoder.head, HdshHead)
        return self.encoder.head

    def build_for_classes(self, backbone: Backbone, class_names: list[str], dataset: RetrievalSet) -> Encoder:
        if len(class_names) > MAX_CLASSES:
            raise LookalikeError(f"HDSH takes {MAX_CLASSES:,} classes at most, not {len(class_names):,}. Merge some.")
        # ITQ spends every bit on what it was shown. Under the adaptive rule, the classes already serve that.
        suited_start = "itq" if self.scoring != "adaptive" or len(dataset.fit) else "random"
        self._start = suited_start if self.hash_start == "auto" else self.hash_start
        has_hierarchy = bool(dataset.parents and self.hierarchy_weight)
        head = HdshHead(
            class_input=DampedLevels(joined_levels(backbone, self.class_weights, "model.class_weights")),
            hash_input=DampedLevels(joined_levels(backbone, self.weights)),
            num_bits=self.num_bits,
            bit_threshold=self.bit_threshold,
            class_names=class_names,
            max_classes=self.max_classes,
            scoring=self.scoring,
            threshold=self.threshold,
            has_hierarchy=has_hierarchy,
        )
        if has_hierarchy:
            head.class_similarity = torch.from_numpy(
                class_similarity(class_names, dataset.parents, self.hierarchy_weight)
            )
        return Encoder(Extractor(backbone, Levels()), head)

    @torch.no_grad()
    def fit_statistics(self, survey: Survey) -> None:
        super().fit_statistics(survey)
        head = self.head
        features, classes = self.sample_with_classes(survey)
        labelled, classes = features[classes >= 0], classes[classes >= 0]
        self._damp(head.class_input, labelled, [self._within_classes(head.class_input.levels(labelled), classes)])
        head.prototypes.copy_(normalize(self._class_means(head.class_input(labelled), classes)))
        head.usual_cosine.copy_(head.class_cosines(labelled).amax(dim=1).mean())

        noise = [self._within_classes(head.hash_input.levels(labelled), classes)]
        self._damp(head.hash_input, features, noise)
        inputs = head.hash_input(features)
        if len(survey.data.dataset.fit):  # these have no labels, but an image's neighbours are mostly of its class
            levels, nearest = head.hash_input.levels(features), _neighbours(inputs, 1)[:, 0]
            self._damp(head.hash_input, features, [*noise, (levels - levels[nearest]) / math.sqrt(2)])
            inputs = head.hash_input(features)
            inputs = normalize(inputs + inputs[_neighbours(inputs, 2)].sum(dim=1))
        self._start_hash_head(inputs, survey.seed)

    def _damp(self, reader: DampedLevels, features: Tensor, noise: Sequence[Tensor]) -> None:
        """Centres `reader` on the features, and damps the directions in which the rows of `noise` vary."""
        damping = Spectrum.from_vectors(torch.cat(list(noise))).damping(_DAMPING_KNEE)
        reader.assign(reader.levels(features).mean(dim=0), damping)

    def _within_classes(self, vectors: Tensor, classes: Tensor) -> Tensor:
        return vectors - self._class_means(vectors, classes)[classes]

    def _class_means(self, vectors: Tensor, classes: Tensor) -> Tensor:
        counts = classes.bincount(minlength=len(self.head.class_names)).clamp(min=1)
        return vectors.new_zeros(len(counts), vectors.shape[1]).index_add(0, classes, vectors) / counts[:, None]

    def _start_hash_head(self, inputs: Tensor, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        if self._start == "itq":
            planes = itq(inputs, self.num_bits, generator).float()
        else:
            planes = orthogonal_planes(inputs.shape[1], self.num_bits, generator).float()
        # Units that spread by 1/2 stay in the part of the sigmoid where its slope is steep.
        self.head.hasher.weight.copy_(planes / (2 * (inputs @ planes.T).std()).clamp(min=1e-3))
        self.head.hasher.bias.zero_()

    def losses(self, features: Tensor, classes: Tensor) -> dict[str, Tensor]:
        head = self.head
        if not self.encoder.extractor.backbone.frozen:  # the features move, and their mean with them
            for reader in (head.class_input, head.hash_input):
                self._follow(reader.mean, reader.levels(features))
        cosines = head.class_cosines(features)
        self._follow(head.usual_cosine, cosines.amax(dim=1))
        return {
            "class": cross_entropy(CLASS_SCALE * cosines, classes),
            "similarity": similarity_loss(head.margins(features), head.hash_input(features).detach()),
        }

    def parameter_groups(self) -> list[dict[str, object]]:
        rate = _HASH_LEARNING_RATES[self._start] if self.hash_learning_rate is None else self.hash_learning_rate
        return [{"params": [self.head.prototypes]}, {"params": list(self.head.hasher.parameters()), "lr": rate}]

    def _follow(self, running_mean: Tensor, batch: Tensor) -> None:
        """Moves it towards the mean of all processes' batches."""
        running_mean.lerp_(self.trainer.strategy.reduce(batch.detach().float().mean(dim=0)), _MEAN_MOMENTUM)


def _neighbours(vectors: Tensor, count: int) -> Tensor:
    """(vectors, count): the rows nearest to each, itself aside."""
    return (vectors @ vectors.T).fill_diagonal_(-math.inf).topk(count).indices
