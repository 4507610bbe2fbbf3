"""Hierarchical deep semantic hashing (Ou, Ling, Liu and Lei, 2017).

The backbone gives fc6 and fc7, or the two layers that stand for them. Two heads read them:

    class head    p = softmax(Wc fc7)               learns by cross-entropy
    hash head     u = sigmoid(Wh [fc6; fc7])        learns by the hash loss
    threshold     bit j is 1 where u_j > mean(u)

`HDSH.paper_losses` is that training step, and `HdshHead` holds the two heads. What this project adds to the paper is
in `additions.py`, and docs/methods.md gives the reasons.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from lookalike.errors import LookalikeError, require_choice, require_count, require_number
from lookalike.methods.hdsh import additions
from lookalike.methods.supervised import SupervisedModel
from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Encoder, Extractor
from lookalike.nn.functional.projections import MAX_BITS
from lookalike.nn.heads.descriptor import joined_layers
from lookalike.nn.heads.hdsh import HdshHead
from lookalike.nn.losses.classifiers import LinearClassifierLoss
from lookalike.nn.losses.similarity import SimilarityLoss
from lookalike.nn.losses.targets import class_loss
from lookalike.nn.readouts import LastLayers
from lookalike.nn.transforms import WithinClassWhitening
from lookalike.parts import call, name_of
from lookalike.search import Rule
from lookalike.search.rules import class_similarity
from lookalike.training.batch import TrainingBatch
from lookalike.training.images import FittingImages, Supervision
from lookalike.training.objective import Criterion, Objective, first_values
from lookalike.training.optim import Group

MAX_CLASSES = 2**20  # a quantised signature has 20 bits for its class


@dataclass(kw_only=True, eq=False, repr=False)
class HDSH(SupervisedModel):
    """Hierarchical deep semantic hashing (Ou, Ling, Liu and Lei, 2017).

    One head gives class probabilities, and another gives a binary code. A search filters by class, and then ranks by
    code. From (batch, 3, size, size) images, `forward` gives (batch, num_bits) values whose signs are the code.
    The last four switches are this project's additions, and `experiment=hdsh_paper` turns them off.

    Attributes:
        num_bits: the length of the code.
        bytes: stores a quantised descriptor and one class in this many bytes, in place of the code and its classes.
        max_classes: how many of an image's likeliest classes its signature keeps. Each takes 4 bytes, or 6 where
            there are over 65,536 classes.
        max_labels: the same, for data in which an image can have several labels.
        scoring: the rule that ranks: `adaptive`, `product`, `filter`, `hash` or `class`.
        threshold: a class counts for a pair of images if the product of their probabilities is at least this.
        bit_threshold: `mean` sets a bit where its unit is above the mean of the image's units, and `fixed` above 1/2.
        weights: the weights of fc6 and fc7 in the hash head's input.
        class_weights: their weights in the class head's input. The paper's are [0, 1].
        descriptor_weights: their weights in the descriptor that `bytes` stores.
        hierarchy_weight: how much related classes count, where the data has a hierarchy.
        hash_start: how the hash layer is initialised: by `itq`, or with `random` planes. `auto` takes random planes
            for the adaptive rule, unless there are unlabelled images to fit on.
        hash_learning_rate: the rate of the hash layer. None takes 0.01 after a random start, and 0.001 after ITQ.
        head: a subclass of `HdshHead`, or a partial of one.
        loss: the hash head's loss. The class head always learns by cross-entropy.
        damping: whether to damp the directions in which images vary within their class.
        cosine_classifier: whether the class head compares with prototypes that start at the class means. Otherwise
            it is a linear layer.
        similarity_loss: whether the codes learn to keep the features' cosines. Otherwise they learn by cross-entropy
            through the hash units.
        weighted_bits: whether a query's surer bits count more, under the adaptive rule.

    Example:
        ```python
        model = HDSH(backbone=create_backbone("resnet18"), num_bits=64)
        trainer = pl.Trainer(max_epochs=3, callbacks=[RetrievalEvaluation()])
        trainer.fit(model, datamodule=Folder(path="photos"))
        ```
    """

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
        Rule(self.scoring, self.threshold)  # refuses a wrong rule before any work
        require_count("model.num_bits", self.num_bits, least=2, most=MAX_BITS)
        require_count("model.max_classes", self.max_classes)
        require_count("model.max_labels", self.max_labels)
        require_number("model.hierarchy_weight", self.hierarchy_weight, most=1)
        require_number("model.hash_learning_rate", self.hash_learning_rate or 0)
        require_choice("model.bit_threshold", self.bit_threshold, ("mean", "fixed"))
        require_choice("model.hash_start", self.hash_start, ("auto", "itq", "random"))
        if not self.use_labels:
            raise LookalikeError("HDSH's class head needs labels. Without them, use model=cibhash or model=bihalf.")

    # The paper.

    def paper_losses(self, features: Tensor, batch: TrainingBatch) -> dict[str, Tensor]:
        """The two losses. `features` are fc6 and fc7, side by side."""
        head: Any = self.own_head
        terms = {"class": class_loss(head.class_logits(features), batch.labels)}
        margins = head(features)  # each hash unit less the threshold, so that its sign is the bit
        for name, term in self.criterion(margins, batch).items():
            terms["hash" if name == "loss" else name] = term
        return terms

    def own_loss(self) -> Any:
        """The paper's hash loss is not known. Cross-entropy through the hash units is our reading of it."""
        return SimilarityLoss if self.similarity_loss else LinearClassifierLoss

    def build_encoder(self, backbone: Backbone, images: FittingImages) -> Encoder:
        classes = images.classes
        if len(classes.names) > MAX_CLASSES:
            raise LookalikeError(f"HDSH takes {MAX_CLASSES:,} classes at most, not {len(classes.names):,}. Merge some.")
        class_layers = joined_layers(backbone, self.class_weights, "model.class_weights")
        hash_layers = joined_layers(backbone, self.weights)
        descriptor_layers = joined_layers(backbone, self.descriptor_weights, "model.descriptor_weights")
        head = call(
            self.head or HdshHead,
            class_input=WithinClassWhitening(class_layers),
            hash_input=WithinClassWhitening(descriptor_layers if self.bytes else hash_layers),
            num_bits=self.num_bits,
            bit_threshold=self.bit_threshold,
            class_names=classes.names,
            max_classes=self.max_labels if classes.multi_label else self.max_classes,
            scoring=self.scoring,
            threshold=self.threshold,
            has_hierarchy=bool(classes.parents and self.hierarchy_weight),
            cosine_classifier=self.cosine_classifier,
            weighted_bits=self.weighted_bits,
            **(additions.MULTI_LABEL_SETTINGS if classes.multi_label else {}),
        )
        if not isinstance(head, HdshHead):
            raise LookalikeError(f"HDSH's head is a subclass of HdshHead. For {name_of(head)}, use DeepHashing.")
        if head.hierarchy is not None:
            head.hierarchy.assign(class_similarity(classes.names, classes.parents, self.hierarchy_weight))
        return Encoder(Extractor(backbone, LastLayers()), head)

    def supervision(self, has_labels: bool) -> Supervision:
        return "labels"

    # This project's additions, and how they join the paper's step.

    def losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        head: Any = self.own_head
        features, terms = batch.features, {}
        if self._descriptor_loss:
            terms = self._descriptor_loss(head, batch)
            features = features.detach()  # the class head's gradient would fit the stages to the seen classes alone
        head.update_running_means(features, features_move=self.recipe.fine_tunes)
        return terms | self.paper_losses(features, batch)

    def objective(self, criterion: Criterion, shorter: Mapping[int, Criterion]) -> Objective:
        """The hash head's objective. With `bytes` there is no code to train, so it has no terms."""
        teaches_code = self.teacher is not None and not self.bytes and not self._tunes_descriptor
        prefix = additions.first_margins if self.bit_threshold == "mean" else first_values
        return Objective(criterion, shorter, prefix, self.teacher_weight if teaches_code else None, not self.bytes)

    def prepare_training(self, images: FittingImages) -> None:
        super().prepare_training(images)
        head: Any = self.own_head
        head.hasher.requires_grad_(not self.bytes)
        # With several labels, the class probabilities are quantised too.
        self.head_moves_descriptors = self.recipe.fine_tunes or head.several_labels
        teacher_weight = None if self.teacher is None else self.teacher_weight
        tunes = self._tunes_descriptor
        self._descriptor_loss = additions.DescriptorLoss(images.classes.multi_label, teacher_weight) if tunes else None

    def fit_statistics(self, images: FittingImages) -> None:
        head: Any = self.own_head
        planes = None if self.bytes else self._hash_start(images)
        head.load_state_dict(additions.initialised(head, images, self.damping, planes).state_dict())

    def refitted_head(self, head: Any, images: FittingImages) -> HdshHead:
        return additions.refitted(head, images, self.damping, bool(self.bytes)) if self._tunes_descriptor else head

    def head_groups(self) -> list[Group]:
        head: Any = self.own_head
        assert self.stage_state.images is not None
        rate = self.hash_learning_rate
        if rate is None:
            rate = additions.HASH_LEARNING_RATES[self._hash_start(self.stage_state.images)]
        hashing = {"name": "hash head", "params": list(head.hasher.parameters()), "lr": rate}
        others = [weight for name, weight in head.named_parameters() if not name.startswith("hasher.")]
        return [{"name": "class head", "params": others}, *([] if self.bytes else [hashing])]

    @property
    def _tunes_descriptor(self) -> bool:
        """Whether the stages learn by `DescriptorLoss`: where the code only keeps the descriptor's cosines anyway."""
        return self.recipe.fine_tunes and bool(self.bytes or (self.similarity_loss and self.loss is None))

    def _hash_start(self, images: FittingImages) -> str:
        """ITQ spends every bit on the classes that it sees. Under the adaptive rule, the class head covers those."""
        default = "itq" if self.scoring != "adaptive" or images.has_unlabelled else "random"
        return default if self.hash_start == "auto" else self.hash_start
