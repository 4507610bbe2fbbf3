import numpy as np
import pytest
from PIL import Image
from support import TINY, crop, folder_data, metrics, naive_ap, read_csv, save

from lookalike import PhotoIndex
from lookalike.experiment.matching import match_three_ways
from lookalike.nn.backbones import create_backbone
from lookalike.reranking import QueryExpansion
from lookalike.search import Descriptors, Gallery
from lookalike.search.ranking import Ranking


def test_query_expansion_by_hand():
    gallery = Gallery(Descriptors(np.array([[0.6, 0.8], [-1, 0]], np.float32)))
    expanded = QueryExpansion(1)(Ranking(gallery, Descriptors(np.array([[1, 0]], np.float32))), None, None)
    assert expanded.queries.vectors[0].tolist() == pytest.approx([2 / 5**0.5, 1 / 5**0.5])


@pytest.mark.parametrize(
    "rerank", [["rerank=aqe"], ["rerank=qam", "rerank.shortlist=9"], ["rerank=qam", "rerank.regions=channels"]]
)
def test_the_reported_figure_is_that_of_the_saved_ranking(lookalike, photos, rerank):
    plain = lookalike.train("run", "model=sum", *folder_data(photos))
    lookalike(
        "eval", "checkpoint=run/model.ckpt", *folder_data(photos), *rerank, "save_rankings=all", "output_dir=again"
    )
    rankings = {}
    for row in read_csv("again/rankings.csv"):
        rankings.setdefault(row["query"], []).append(row["path"])
    expected = [naive_ap(hits, {hit for hit in hits if hit[:-7] == query[:-7]}) for query, hits in rankings.items()]
    assert metrics("again")["map"] == pytest.approx(np.mean(expected))
    assert metrics("again")["map"] != plain["map"]


@pytest.mark.parametrize(("rerank", "last_level_weight"), [("qam", 0), ("qam", 0.5), ("qam_channels", 0)])
def test_matching_regions_never_scores_below_the_whole_image(lookalike, photos, rerank, last_level_weight):
    lookalike.train("run", "model=sum", f"model.last_level_weight={last_level_weight}", *folder_data(photos))
    lookalike("index", photos, "index", "--checkpoint", "run/model.ckpt")
    index, query = PhotoIndex("index"), crop("coffee", 99)
    whole = {hit.name: hit.score for hit in index.search(query, 48)}
    gains = [hit.score - whole[hit.name] for hit in index.search(query, 48, rerank=rerank)]
    assert min(gains) > -1e-5
    assert max(gains) > 1e-3


def test_codes_are_refused_before_any_training(lookalike, photos, tmp_path):
    assert "float descriptors" in lookalike.refuses(
        "train", *TINY, *folder_data(photos), "rerank=qam", "output_dir=run"
    )
    assert not (tmp_path / "run/last.ckpt").exists()


def test_the_closest_features_of_a_shifted_photo_are_true_matches():
    photo = crop("astronaut", 0, (320, 320))
    first, second = photo.crop((0, 0, 256, 256)), photo.crop((64, 0, 320, 256))
    matches = match_three_ways(first, second, create_backbone("test_resnet", "random", 256), count=5)
    assert len(matches) == 3
    for rows in matches.values():
        assert np.median(rows[:, :2] - rows[:, 2:], axis=0).tolist() == pytest.approx([64, 0], abs=1)


def test_match_draws_a_picture_even_without_keypoints(lookalike, photos, tmp_path):
    blank = save(Image.new("RGB", (50, 50)), tmp_path / "blank.png")
    lookalike("match", photos / "coffee/00.jpg", blank, "--backbone", "test_resnet", "--weights", "random")
    assert Image.open("matches.png").width > 1000
