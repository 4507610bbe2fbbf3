"""The whole published ground truth, through `lookalike score`, against a naive scorer."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support import naive_ap

LANDMARKS = ["oxford5k", "paris6k", "roxford5k", "rparis6k"]


@pytest.mark.parametrize(("file", "expected"), [("perfect_result.dat", 1.0), ("he_wgc_result_200806.dat", 0.74626)])
def test_holidays_official_result_files(lookalike, real_data, file, expected):
    folder = real_data / "holidays"
    (result,) = lookalike(
        "score", folder / "eval_holidays" / file, "data=holidays", f"data.path={folder}", "--json"
    ).json_lines()
    assert (round(result["map"], 5), result["num_queries"], result["partial"]) == (expected, 500, False)


def ground_truth(real_data, name):
    """All image names, the gallery's, and for each query its image and each setting's positives and junk."""
    truth = pickle.loads((real_data / f"r{name.removeprefix('r')}/gnd_r{name.removeprefix('r')}.pkl").read_bytes())
    everything, queries = truth["imlist"] + truth["qimlist"], {}
    if name.startswith("r"):
        for image, lists in zip(truth["qimlist"], truth["gnd"], strict=True):
            easy, hard, junk = ({everything[i] for i in lists[kind]} for kind in ("easy", "hard", "junk"))
            queries[image] = {
                "map": (easy | hard, junk),
                "map_easy": (easy, junk | hard),
                "map_hard": (hard, junk | easy),
            }
        return everything, truth["imlist"], queries
    for file in (real_data / name / "gt").glob("*_query.txt"):
        good, ok, junk = (
            set(Path(str(file).replace("query", kind)).read_text().split()) for kind in ("good", "ok", "junk")
        )
        queries[file.read_text().split()[0].removeprefix("oxc1_")] = {"map": (good | ok, junk)}
    return everything, everything, queries


def score(lookalike, real_data, name, everything, queries, preferences):
    """`preferences` (queries, images) become dot products: each query is one axis."""
    vectors = preferences.T / (2 * np.linalg.norm(preferences, axis=0).max())
    np.save("images.npy", np.column_stack([vectors, np.sqrt(1 - (vectors**2).sum(axis=1))]))
    np.save("queries.npy", 2 * np.eye(len(queries), len(queries) + 1))
    Path("images.txt").write_text("\n".join(everything))
    Path("queries.txt").write_text("\n".join(queries))
    data = f"data={name}", f"data.path={real_data / name}"
    return lookalike("score", "images.npy", "--queries", "queries.npy", *data, "--json").json_lines()[0]


@pytest.mark.parametrize("name", LANDMARKS)
@pytest.mark.parametrize("junk_score", [0.0, 9.0])
def test_a_perfect_ranking_scores_one_wherever_the_junk_is(lookalike, real_data, name, junk_score):
    everything, _, queries = ground_truth(real_data, name)
    preferences = np.array(
        [
            [2.0 if n in q["map"][0] else junk_score if n in q["map"][1] else 1.0 for n in everything]
            for q in queries.values()
        ]
    )
    result = score(lookalike, real_data, name, everything, queries, preferences)
    assert (result["num_queries"], result["partial"]) == (70 if name.startswith("r") else 55, False)
    assert [result[figure] for figure in next(iter(queries.values()))] == pytest.approx(
        [1] * len(next(iter(queries.values())))
    )


@pytest.mark.parametrize("name", LANDMARKS)
def test_random_rankings_agree_with_a_naive_scorer(lookalike, real_data, name):
    everything, gallery, queries = ground_truth(real_data, name)
    random = np.random.default_rng(0)
    noise = np.array([[random.normal(2 * (n in q["map"][0])) for n in everything] for q in queries.values()])
    preferences = noise.argsort(axis=1).argsort(axis=1) + 1.0
    result = score(lookalike, real_data, name, everything, queries, preferences)

    rankings = [[gallery[i] for i in np.argsort(-row[: len(gallery)])] for row in preferences]
    for figure in next(iter(queries.values())):
        judged = [(ranking, *q[figure]) for ranking, q in zip(rankings, queries.values(), strict=True) if q[figure][0]]
        assert result[figure] == pytest.approx(np.mean([naive_ap(*row, trapezoid=True) for row in judged]), abs=1e-9)
    if name.startswith("r"):
        precisions = []
        for ranking, positives, junk in judged:
            hits = [image in positives for image in ranking if image not in junk]
            precisions.append(np.mean(hits[: min(10, np.flatnonzero(hits)[-1] + 1)]))
        assert result["precision_at_10_hard"] == pytest.approx(np.mean(precisions), abs=1e-9)
