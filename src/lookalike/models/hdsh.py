"""Hierarchical deep semantic hashing (Ou, Ling, Liu and Lei, 2017).

The heads' starting points and the hash head's losses are this project's: docs/methods.md has the reasons.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from lookalike.backbones import Backbone
from lookalike.data.retrieval_set import RetrievalSet
from lookalike.encoders.encoder import Encoder
from lookalike.encoders.extractor import Extractor
from lookalike.encoders.hdsh_head import HdshHead
from lookalike.encoders.pooled import joined_levels
from lookalike.encoders.readouts import Levels
from lookalike.errors import LookalikeError, require_choice, require_count, require_number
from lookalike.maths.hashing import MAX_BITS, itq, open_planes
from lookalike.maths.hierarchy import class_similarity
from lookalike.maths.losses import balance_loss, quantisation_loss, similarity_loss
from lookalike.maths.spectrum import Spectrum
from lookalike.models.supervised import SupervisedModel
from lookalike.models.survey import Survey
from lookalike.search import Rule

MAX_CLASSES = 2**16  # a signature stores a class as a uint16
_CENTRE_MOMENTUM = 0.05
_TEACHER_SIZE = 1024


@dataclass(kw_only=True, eq=False, repr=False)
class HDSH(SupervisedModel):
    num_bits: int = 64
    max_classes: int = 4
    scoring: str = "adaptive"
    threshold: float = 0.01
    weights: Sequence[float] = (0.5, 1.0)
    hierarchy_weight: float = 0.2
    hash_start: str = "auto"
    hash_learning_rate: float = 1e-3
    quantisation_weight: float = 0.1
    balance_weight: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.teacher: Tensor
        Rule(self.scoring, self.threshold)  # refuses a wrong one before any work
        require_count("model.num_bits", self.num_bits, least=2, most=MAX_BITS)
        require_count("model.max_classes", self.max_classes)
        require_number("model.hierarchy_weight", self.hierarchy_weight, most=1)
        require_choice("model.hash_start", self.hash_start, ("auto", "itq", "open"))
        for name in ("hash_learning_rate", "quantisation_weight", "balance_weight"):
            require_number(f"model.{name}", getattr(self, name))

    @property
    def head(self) -> HdshHead:
        assert isinstance(self.encoder.head, HdshHead)
        return self.encoder.head

    def build_for_classes(self, backbone: Backbone, class_names: list[str], dataset: RetrievalSet) -> Encoder:
        if len(class_names) > MAX_CLASSES:
            raise LookalikeError(f"HDSH takes {MAX_CLASSES:,} classes at most, not {len(class_names):,}. Merge some.")
        levels = joined_levels(backbone, self.weights)
        has_hierarchy = bool(dataset.parents and self.hierarchy_weight)
        head = HdshHead(
            levels, self.num_bits, class_names, self.max_classes, self.scoring, self.threshold, has_hierarchy
        )
        if has_hierarchy:
            head.class_similarity = torch.from_numpy(
                class_similarity(class_names, dataset.parents, self.hierarchy_weight)
            )
        # A far longer, unquantised code, whose cosines the short one learns to keep.
        self.register_buffer("teacher", torch.zeros(min(levels.dim, _TEACHER_SIZE), levels.dim))
        return Encoder(Extractor(backbone, Levels()), head)

    @torch.no_grad()
    def fit_statistics(self, survey: Survey) -> None:
        super().fit_statistics(survey)
        features, classes = self.sample_with_classes(survey)
        self._start_class_head(self.head.fc7(features[classes >= 0]), classes[classes >= 0])
        # Open planes count on the classes to serve seen queries, and on having seen nothing like the others.
        favour_itq = self.scoring != "adaptive" or len(survey.data.dataset.fit) > 0
        use_itq = self.hash_start == "itq" or (self.hash_start == "auto" and favour_itq)
        self._start_hash_head(features, use_itq, torch.Generator().manual_seed(survey.seed))

    def _start_hash_head(self, features: Tensor, use_itq: bool, generator: torch.Generator) -> None:
        head = self.head
        head.centre.copy_(head.levels(features).mean(dim=0))
        inputs = head.hash_input(features)
        planes = (itq if use_itq else open_planes)(inputs, self.num_bits, generator).float()
        # Units that spread by 1/2 stay in the part of the sigmoid where its slope is steep.
        head.hasher.weight.copy_(planes / (2 * (inputs @ planes.T).std()).clamp(min=1e-3))
        head.hasher.bias.zero_()
        self.teacher.copy_(open_planes(inputs, len(self.teacher), generator))

    def _start_class_head(self, fc7: Tensor, classes: Tensor) -> None:
        """Prototypes at the class means, in a space that damps what varies within a class."""
        head, size = self.head, fc7.shape[1]
        counts = classes.bincount(minlength=len(head.class_names)).clamp(min=1)
        means = torch.zeros_like(head.prototypes).index_add(0, classes, fc7) / counts[:, None]
        within = Spectrum.from_vectors(fc7 - means[classes])
        softening = within.soften(torch.eye(size, dtype=torch.float64), knee=float(within.variances.sum()) / size)
        head.class_space.assign(fc7.mean(dim=0), softening)
        head.prototypes.copy_(normalize(head.class_space(means)))

    def losses(self, features: Tensor, classes: Tensor) -> dict[str, Tensor]:
        head = self.head
        if not self.encoder.extractor.backbone.frozen:  # the features move, and their centre with them
            head.centre.lerp_(head.levels(features).detach().mean(dim=0), _CENTRE_MOMENTUM)
        margins = head.margins(features)
        return {
            "class": cross_entropy(head.class_logits(features), classes),
            "similarity": similarity_loss(margins, head.hash_input(features).detach() @ self.teacher.T),
            "quantisation": self.quantisation_weight * quantisation_loss(margins),
            "balance": self.balance_weight * balance_loss(margins),
        }

    def parameter_groups(self) -> list[dict[str, object]]:
        hashing = {"params": list(self.head.hasher.parameters()), "lr": self.hash_learning_rate}
        return [{"params": [self.head.prototypes]}, hashing]
