import numpy as np
import pytest
from PIL import Image
from support import TINY, crop, folder_data, metrics, naive_ap, photograph, read_csv, save

from lookalike import Diffusion, GeometricVerification, LookalikeError, PhotoIndex, QueryExpansion, Reranker, Shortlist
from lookalike.experiment.matching import match_three_ways
from lookalike.nn.backbones import create_backbone
from lookalike.search import Descriptors, Gallery, TopK


def shortlist(vectors, query):
    gallery = Gallery(Descriptors(np.array(vectors, np.float32)))
    (positions,), (scores,) = gallery.search(Descriptors(np.array([query], np.float32)), len(gallery))
    return Shortlist(TopK(positions, scores), gallery.signatures[positions], gallery.rule, None, None)


@pytest.mark.parametrize(("alpha", "expanded"), [(0, [1.6, 0.8]), (2, [1 + 0.36 * 0.6, 0.36 * 0.8])])
def test_query_expansion_by_hand(alpha, expanded):
    vectors = np.array([[0.6, 0.8], [-1, 0]])
    scores = QueryExpansion(num_hits=1, alpha=alpha).rescore(shortlist(vectors, [1, 0]))
    assert scores == pytest.approx(vectors @ expanded / np.linalg.norm(expanded))


def test_diffusion_follows_a_chain_past_a_nearer_cluster():
    angles = np.radians([*range(0, 80, 10), -40, -41, -42])
    hits = shortlist(np.stack([np.cos(angles), np.sin(angles)], axis=1), [1, 0])
    assert {*hits.positions[:8].tolist()} != {*range(8)}
    scores = Diffusion(neighbours=2, num_hits=1).rescore(hits)
    assert {*hits.positions[np.argsort(-scores)[:8]].tolist()} == {*range(8)}


@pytest.mark.usefixtures("without_onnx")
def test_geometry_finds_a_turned_part_by_a_code_and_says_where(lookalike, own_photos):
    lookalike.train("run", "model=hdsh", *folder_data(own_photos))
    whole = photograph("camera").convert("RGB")
    save(whole, own_photos / "camera.jpg")
    lookalike("index", own_photos, "index", "--checkpoint", "run")
    query = save(whole.crop((128, 64, 384, 320)).rotate(90), own_photos.parent / "query.png")
    first, second = PhotoIndex("index").search(query, 2, rerank=GeometricVerification(num_verified=49, gain=9))
    assert first.name == "camera.jpg"
    assert first.region == pytest.approx((0.25, 0.125, 0.75, 0.625), abs=0.06)
    assert first.score > second.score + 5


class Brightest(Reranker):
    def rescore(self, hits):
        return np.array([np.mean(hits.picture(hit).load(32)) for hit in range(len(hits))])


@pytest.mark.usefixtures("without_onnx")
def test_a_users_own(lookalike, photos, monkeypatch):
    lookalike.train("run", "model=sum", *folder_data(photos))
    lookalike("index", photos, "index", "--checkpoint", "run")
    index, query = PhotoIndex("index"), crop("coffee", 99)
    plain, hits = index.search(query, 20), index.search(query, 20, rerank=Brightest(shortlist=8))
    by_brightness = sorted(plain[:8], key=lambda hit: -np.mean(Image.open(hit.path)))
    assert [hit.name for hit in hits] == [hit.name for hit in (*by_brightness, *plain[8:])]
    monkeypatch.setattr(Brightest, "rescore", lambda *_: [1])
    with pytest.raises(LookalikeError, match="one finite score for each"):
        index.search(query, rerank=Brightest())


@pytest.mark.parametrize(
    ("model", "rerank"),
    [
        ("model=sum", "rerank=aqe"),
        ("model=sum", "rerank=qam rerank.shortlist=9"),
        ("model=sum", "rerank=qam rerank.regions=channels"),
        ("model=gem model.bytes=8", "rerank=diffusion"),
        ("model=hdsh", "rerank=geometric_qe rerank.image_size=96"),
    ],
)
def test_the_reported_figure_is_that_of_the_saved_ranking(lookalike, photos, model, rerank):
    plain, rerank = lookalike.train("run", *model.split(), *folder_data(photos)), rerank.split()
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


def test_matching_regions_refuses_codes_before_any_training(lookalike, photos, tmp_path):
    assert "needs a pooled model" in lookalike.refuses(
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
