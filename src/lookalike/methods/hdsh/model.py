"""Hierarchical deep semantic hashing (Ou, Ling, Liu and Lei, 2017): its heads and their training.

Where the heads start from is this project's own, and stands in `start`. docs/methods.md has the reasons.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from lookalike.data.retrieval_set import RetrievalSet
from lookalike.errors import LookalikeError, require_choice, require_count, require_number
from lookalike.methods.fitting import FittingImages, Learns
from lookalike.methods.hdsh.start import restart_inputs, start_heads
from lookalike.methods.supervised import SupervisedModel
from lookalike.methods.training_batch import TrainingBatch
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Extractor
from lookalike.nn.functional.projections import MAX_BITS
from lookalike.nn.heads.descriptor import joined_layers
from lookalike.nn.heads.hdsh import HdshHead
from lookalike.nn.losses.classifiers import LinearClassifierLoss
from lookalike.nn.losses.criterion import Criterion
from lookalike.nn.losses.nested import first_margins, first_values
from lookalike.nn.losses.similarity import SimilarityLoss
from lookalike.nn.readouts import LastLayers
from lookalike.nn.transforms import WithinClassWhitening
from lookalike.parts import Unused, call, name_of
from lookalike.processes import mean_over_ranks
from lookalike.search import Rule
from lookalike.search.rules import class_similarity

MAX_CLASSES = 2**20  # a quantised signature has 20 bits for its class
# A label's own probability needs a gentler slope than a softmax. And a code says little of which labels are shared.
_FOR_SEVERAL_LABELS = {"several_labels": True, "class_scale": 20.0, "class_trust": 4.0}
_MEAN_MOMENTUM = 0.05
# ITQ's planes are good already, and fast training on the labelled images alone would undo them.
_HASH_LEARNING_RATES = {"random": 1e-2, "itq": 1e-3}
_HAMMING_KEYS = (
    *("num_bits", "max_classes", "max_labels", "scoring", "threshold", "bit_threshold", "weights", "hash_start"),
    *("hash_learning_rate", "loss", "similarity_loss", "weighted_bits"),
)


@dataclass(kw_only=True, eq=False, repr=False)
class HDSH(SupervisedModel):
    """Hierarchical deep semantic hashing (Ou, Ling, Liu and Lei, 2017).

    One head gives class probabilities, and another a binary code. Search filters by class, and ranks by code.
    From (batch, 3, size, size) images, `forward` gives (batch, num_bits) values whose signs are the code.
    The last four switches are this project's additions; `experiment=hdsh_paper` turns them off.

    Attributes:
        num_bits: the code's length.
        bytes: in place of that code and its classes, a quantised descriptor and one class, in so many bytes in all.
        max_classes: the likeliest classes that a signature keeps, at 4 bytes each, or 6 past 65,536 classes.
        max_labels: the same, where an image can have several labels.
        scoring: `adaptive`, `product`, `filter`, `hash` or `class`.
        threshold: the least product of two probabilities that counts.
        bit_threshold: `mean` sets a bit above the mean of the image's units, and `fixed` above 1/2.
        weights: of fc6 and fc7, as the hash head reads them.
        class_weights: as the class head reads them. The paper's is [0, 1].
        descriptor_weights: as the descriptor of `bytes` reads them.
        hierarchy_weight: how far related classes count, where the data has a hierarchy.
        hash_start: `itq` or `random`. `auto` takes random planes for the adaptive rule, unless there are more photos.
        hash_learning_rate: None is 0.01 from random planes, and 0.001 from ITQ.
        head: a subclass of `HdshHead`, or a partial of one.
        loss: the hash head's. The class head always learns by cross-entropy.
        damping: damp the directions in which images vary within their class.
        cosine_classifier: a class head of prototypes that start at the class means, in place of a linear layer.
        similarity_loss: train codes to keep the features' cosines, in place of cross-entropy through the hash units.
        weighted_bits: under the adaptive rule, a query's surer bits count more.

    Example:
        ```python
        model = HDSH(backbone=create_backbone("resnet18"), num_bits=64)
        trainer = pl.Trainer(max_epochs=3, callbacks=[RetrievalEvaluation()])
        trainer.fit(model, datamodule=Folder(path="photos"))
        ```
    """

    reads_hierarchy = True
    own_loss_keys = ("similarity_loss",)

    num_bits: int = 64
    max_classes: int = 2
    max_labels: int = 4
    scoring: str = "adaptive"
    threshold: float = 0.01
    bit_threshold: str = "mean"
    weights: Sequence[float] = (0.5, 1.0)
    class_weights: Sequence[float] = (0.5, 1.0)
    descriptor_weights: Sequence[float] = (0.0, 1.0)
    hierarchy_weight: float = 0.2
    hash_start: str = "auto"
    hash_learning_rate: float | None = None
    head: Any = None
    damping: bool = True
    cosine_classifier: bool = True
    similarity_loss: bool = True
    weighted_bits: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        Rule(self.scoring, self.threshold)  # refuses a wrong one before any work
        require_count("model.num_bits", self.num_bits, least=2, most=MAX_BITS)
        require_count("model.max_classes", self.max_classes)
        require_count("model.max_labels", self.max_labels)
        require_number("model.hierarchy_weight", self.hierarchy_weight, most=1)
        require_number("model.hash_learning_rate", self.hash_learning_rate or 0)
        require_choice("model.bit_threshold", self.bit_threshold, ("mean", "fixed"))
        require_choice("model.hash_start", self.hash_start, ("auto", "itq", "random"))
        if not self.use_labels:
            raise LookalikeError("HDSH's class head needs labels. Without them, use model=cibhash or model=bihalf.")

    def learns_from(self, has_labels: bool) -> Learns:
        return "labels"

    def prefix(self) -> Callable[[Tensor, int], Tensor]:
        return first_margins if self.bit_threshold == "mean" else first_values

    def own_loss(self) -> Any:
        # The paper's loss is unknown. Cross-entropy through the hash units is our reading of it.
        return SimilarityLoss if self.similarity_loss else LinearClassifierLoss

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        classes = images.classes
        if len(classes.names) > MAX_CLASSES:
            raise LookalikeError(f"HDSH takes {MAX_CLASSES:,} classes at most, not {len(classes.names):,}. Merge some.")
        has_hierarchy = bool(classes.parents and self.hierarchy_weight)
        for_code = joined_layers(backbone, self.weights)
        for_bytes = joined_layers(backbone, self.descriptor_weights, "model.descriptor_weights")
        head = call(
            self.head or HdshHead,
            class_input=WithinClassWhitening(joined_layers(backbone, self.class_weights, "model.class_weights")),
            hash_input=WithinClassWhitening(for_bytes if self.bytes else for_code),
            num_bits=self.num_bits,
            bit_threshold=self.bit_threshold,
            class_names=classes.names,
            max_classes=self.max_labels if classes.several else self.max_classes,
            scoring=self.scoring,
            threshold=self.threshold,
            has_hierarchy=has_hierarchy,
            cosine_classifier=self.cosine_classifier,
            weighted_bits=self.weighted_bits,
            **(_FOR_SEVERAL_LABELS if classes.several else {}),
        )
        if not isinstance(head, HdshHead):
            raise LookalikeError(f"HDSH's head is a subclass of HdshHead. For {name_of(head)}, use DeepHashing.")
        if head.hierarchy is not None:
            head.hierarchy.assign(class_similarity(classes.names, classes.parents, self.hierarchy_weight))
        return Encoder(Extractor(backbone, LastLayers()), head)

    def fit_statistics(self, images: FittingImages) -> None:
        planes = None if self._is_quantised else self._hash_start(images)
        start_heads(self._head, images, self.damping, planes, self._feature_size)

    def losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        head, features, labels, terms = self._head, batch.features, batch.labels, {}
        if self._tunes_descriptor:
            descriptors = head.hash_input.undamped(features)
            terms["descriptor"] = self._descriptor_loss(descriptors, labels, {})["loss"]
            terms |= {} if self.teacher is None else {"teacher": self.taught(descriptors, batch)}
            features = features.detach()  # a classifier's gradient would serve the seen classes alone
        if self.tunes:  # the features move, and their mean with them
            for reader in (head.class_input, head.hash_input):
                self._update_mean(reader.mean, reader.layers(features))
        if head.cosine_classifier:
            self._update_mean(head.usual_cosine, head.class_cosines(features).amax(dim=1))
        logits = head.class_logits(features)
        if head.several_labels:
            class_loss = binary_cross_entropy_with_logits(logits, labels.float(), reduction="sum") / len(labels)
        else:
            class_loss = cross_entropy(logits, labels)
        if self._is_quantised:
            return terms | {"class": class_loss}
        if self._tunes_descriptor:
            hashing = self.criterion(head(features), labels, self.extras(batch))
        else:
            hashing = self.terms_on(head(features), batch)
        return terms | {"class": class_loss} | {"hash" if name == "loss" else name: hashing[name] for name in hashing}

    def prepare_training(self, images: FittingImages) -> None:
        super().prepare_training(images)
        if self._is_quantised:  # no loss reaches these
            self._head.hasher.requires_grad_(False)
            self.criterion.requires_grad_(False)
        if self._tunes_descriptor:
            from pytorch_metric_learning.losses import MultiSimilarityLoss

            self._descriptor_loss = Criterion(MultiSimilarityLoss(), None, images.classes.several)

    def refit(self, images: FittingImages) -> None:
        if self._tunes_descriptor:
            restart_inputs(self._head, images, self.damping, self._is_quantised, self._feature_size)

    def wants_pairs(self) -> bool:
        return self._tunes_descriptor or super().wants_pairs()

    def fits_without_labels(self) -> bool:
        return True

    def unused_keys(self, dataset: RetrievalSet) -> Iterator[Unused]:
        yield from super().unused_keys(dataset)
        if self.bytes:
            yield [f"model.{key}" for key in _HAMMING_KEYS], "model.bytes stores no Hamming code"
        else:
            yield ["model.descriptor_weights"], "it is for model.bytes"
        if self.bytes and not self.tunes:
            yield (
                ["model.teacher", "model.teacher_weight"],
                "nothing that model.bytes stores learns on a frozen backbone",
            )
        if not dataset.parents:
            yield ["model.hierarchy_weight"], "the data has no hierarchy"
        if dataset.records.labels.ndim > 1:
            yield ["model.max_classes"], "these images have several labels, so model.max_labels counts"
        else:
            yield ["model.max_labels"], "each image has one class, so model.max_classes counts"
        if self.scoring == "hash":
            yield ["model.threshold", "model.hierarchy_weight", "data.hierarchy"], "model.scoring=hash reads no classes"
        if self.scoring != "adaptive":
            yield ["model.weighted_bits"], "only model.scoring=adaptive weighs bits"

    @property
    def _tunes_descriptor(self) -> bool:
        """Our code only keeps the descriptor's cosines, as a quantiser does. So it is those that stages must learn."""
        return self.tunes and bool(self.bytes or (self.similarity_loss and self.loss is None))

    @property
    def _feature_size(self) -> int:
        return self.encoder.extractor.feature_shape().numel()

    def trains_descriptor(self) -> bool:
        return self.tunes or self._head.several_labels  # whose probabilities are quantised too

    def head_groups(self) -> list[dict[str, Any]]:
        rate = self.hash_learning_rate
        rate = _HASH_LEARNING_RATES[self._hash_start(self.progress.images)] if rate is None else rate
        hashing = list(self._head.hasher.parameters())
        others = [weight for weight in self._head.parameters() if not any(weight is other for other in hashing)]
        class_head: dict[str, Any] = {"name": "class head", "params": others}
        hash_head = {"name": "hash head", "params": hashing, "lr": rate}
        return [class_head] if self._is_quantised else [class_head, hash_head]

    @property
    def _is_quantised(self) -> bool:
        return self._head is not self.encoder.head

    @property
    def _head(self) -> HdshHead:
        assert isinstance(self.own_head, HdshHead)
        return self.own_head

    def _hash_start(self, images: FittingImages) -> str:
        """ITQ spends every bit on what it was shown. Under the adaptive rule, the classes already serve that."""
        suited = "itq" if self.scoring != "adaptive" or images.has_other_photos else "random"
        return suited if self.hash_start == "auto" else self.hash_start

    def _update_mean(self, running_mean: Tensor, batch: Tensor) -> None:
        """Moves it towards the mean of all processes' batches. A step that overflows leaves it alone."""
        mean = mean_over_ranks(batch.detach().mean(dim=0))
        running_mean.lerp_(mean.where(mean.isfinite(), running_mean), _MEAN_MOMENTUM)
