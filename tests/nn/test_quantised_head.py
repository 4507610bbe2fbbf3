import pytest
import torch

from lookalike.errors import LookalikeError
from lookalike.nn.heads.hdsh import HdshHead
from lookalike.nn.heads.quantised import QuantisedHead
from lookalike.nn.transforms import WeightedParts, WithinClassWhitening
from lookalike.search import Gallery
from lookalike.search.rules import class_similarity

AXES = torch.eye(8)


@torch.no_grad()
def quantised(classes=3, num_bytes=16, **options):
    """Class c lies along axis c."""
    readers = [WithinClassWhitening(WeightedParts([8], [1])) for _ in range(2)]
    hierarchy = options.pop("similarity", None)
    head = HdshHead(*readers, 8, "mean", [*map(str, range(classes))], 2, "adaptive", 0.01, bool(hierarchy), **options)
    head.prototypes[:3] = AXES[:3]
    if hierarchy:
        head.hierarchy.assign(hierarchy)
    if head.several_labels:
        head.class_bias.fill_(-10)
    return QuantisedHead.fitted(head, torch.randn(300, 8, generator=torch.Generator().manual_seed(0)), num_bytes)


@torch.no_grad()
def class_terms(head, query, images):
    gallery = Gallery(head.signatures(torch.stack(images)).stored())
    return gallery.explain(head.signatures(query[None]), [*range(len(images))])[1].tolist()


def test_a_class_counts_by_how_familiar_the_query_and_the_image_are():
    head, half_known = quantised(), 0.6 * AXES[0] + 0.8 * AXES[5]
    images = [AXES[0], AXES[1], half_known, AXES[5]]
    known, new = 0.6 - 0.075, -0.075
    assert class_terms(head, AXES[0], images) == pytest.approx([known, new, 0.6 * known, 0], abs=1e-3)
    assert class_terms(head, AXES[5], images) == pytest.approx([new, new, 0.6 * new, 0], abs=1e-3)
    assert class_terms(head, half_known, images)[0] == pytest.approx(0.6 * 0.6**2 + new, abs=1e-3)


def test_a_related_class_counts_under_a_hierarchy():
    head = quantised(similarity=class_similarity("012", {"0": ["pair"], "1": ["pair"]}, weight=1))
    related, other = class_terms(head, AXES[0], [AXES[1], AXES[2]])
    assert related - other == pytest.approx(0.3, abs=1e-3)


@torch.no_grad()
def test_each_shared_label_adds_to_the_score():
    head = quantised(several_labels=True)
    images = torch.stack([AXES[0] + AXES[1], AXES[0] + AXES[2], AXES[2] + AXES[5]])
    hits = Gallery(head.signatures(images).stored()).search(head.signatures(images[:1]), k=3)
    assert hits.scores[0] == pytest.approx([1 + 2 * 2, 0.5 + 2, 0], rel=0.1, abs=0.1)  # the codes round p


@torch.no_grad()
@pytest.mark.parametrize("options", [{}, {"classes": 5000}, {"several_labels": True, "classes": 80}])
def test_the_classes_count_towards_the_bytes(options):
    assert quantised(num_bytes=9, **options).signatures(AXES).bytes_per_image == 9


def test_a_rule_for_hamming_codes_is_refused():
    with pytest.raises(LookalikeError, match="this model is quantised"):
        quantised().rescore("product", None)
