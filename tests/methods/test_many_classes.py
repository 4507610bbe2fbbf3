import numpy as np
import torch

from lookalike.nn.heads.hdsh import Hierarchy
from lookalike.search import Codes, Gallery, Rule
from lookalike.search.rules import class_similarity


def test_lineages_give_the_matrix_of_their_cosines():
    rng = np.random.default_rng(0)
    names = list(map(str, range(30)))
    parents = {name: rng.choice(names[:number], rng.integers(3)) for number, name in enumerate(names) if number}
    members = np.eye(30)
    for child, above in parents.items():  # parents come before their children
        members[int(child)] = members[[int(child), *map(int, above)]].max(axis=0)
    unit = members / np.linalg.norm(members, axis=1, keepdims=True)
    expected = np.maximum(0.3 * unit @ unit.T, np.eye(30))

    similarity, built, loaded = class_similarity(names, parents, 0.3), Hierarchy(), Hierarchy()
    built.assign(similarity)
    loaded.load_state_dict(built.state_dict())
    np.testing.assert_allclose(loaded.similarity[np.arange(30)], expected, atol=1e-6)
    probabilities = torch.rand(4, 30).softmax(dim=1)
    np.testing.assert_allclose(loaded(probabilities), probabilities.numpy() @ expected, atol=1e-6)


def test_a_class_past_65536_is_told_from_the_one_that_16_bits_would_make_of_it():
    names = list(map(str, range(100_000)))
    similarity = class_similarity(names, {name: [f"group {int(name) % 12}"] for name in names}, 0.5)
    classes = np.array([[99_999], [99_999 - 2**16], [99_999 - 12], [99_999]])
    codes = Codes.from_margins(np.ones((4, 8)), num_classes=len(names), classes=classes, probabilities=np.ones((4, 1)))
    hits = Gallery(codes, Rule("class", 0.01, similarity)).search(codes[:1], 4)
    assert hits.positions.tolist() == [[0, 3, 2, 1]]
    assert hits.scores.tolist() == [[1, 1, 0.25, -1]]
    assert codes.bytes_per_image == 7
