"""Text queries, on tiny models of both families, against transformers' own pipeline."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from server.conftest import serving
from support import CLASSES, folder_data, metrics, naive_ap
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from lookalike import LookalikeError, PhotoIndex, update_index

WORDS = "<pad>", "<unk>", "a", "photo", "of", *CLASSES, "<end>"
LENGTH = 8


def publish(family, folder):
    torch.manual_seed(0)
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    ends = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": len(WORDS) - 1}
    text = tower | ends | {"vocab_size": len(WORDS), "max_position_embeddings": LENGTH}
    config = transformers.AutoConfig.for_model(
        family, text_config=text, vision_config=tower | {"image_size": 32, "patch_size": 8}, projection_dim=24
    )
    (network := transformers.AutoModel.from_config(config).eval()).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("$A <end>", special_tokens=[("<end>", len(WORDS) - 1)])
    (tokenizer := transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")).save_pretrained(
        folder
    )
    (processor := transformers.SiglipImageProcessor(size={"height": 32, "width": 32})).save_pretrained(folder)

    @torch.no_grad()
    def cosines(text, paths, as_quantised=False):
        tokens = tokenizer([text], padding="max_length", max_length=LENGTH, return_tensors="pt")["input_ids"]
        output = network(tokens, **processor([Image.open(path) for path in paths], return_tensors="pt"))
        vectors, mean = output.image_embeds, output.image_embeds.mean(dim=0)
        if as_quantised:  # which keeps a vector's direction from the mean, and not its distance
            vectors = mean + (1 - mean @ mean).sqrt() * torch.nn.functional.normalize(vectors - mean)
        return (vectors @ output.text_embeds[0]).numpy()

    return cosines


@pytest.mark.usefixtures("in_float32")
@pytest.mark.parametrize(("family", "num_bytes", "tolerance"), [("clip", None, 0.01), ("siglip", 64, 0.03)])
def test_an_index_scores_text_as_transformers_does(lookalike, photos, tmp_path, family, num_bytes, tolerance):
    cosines = publish(family, tmp_path / "model")
    done = update_index(photos, "index", backbone=str(tmp_path / "model"), bytes=num_bytes)
    assert "text" not in str(done.notes), done.notes
    hits = PhotoIndex("index").search_text("A photo of a ROCKET", 48)
    expected = cosines("a photo of a rocket", [hit.path for hit in hits], bool(num_bytes))
    np.testing.assert_allclose([hit.score for hit in hits], expected, atol=tolerance)
    assert np.corrcoef([hit.score for hit in hits], expected)[0, 1] > 0.95

    cups = [hit.name for hit in hits if hit.name.startswith("coffee")][:10]
    said = lookalike("search", "index", "--text", "a photo of a rocket", "--where", "label=coffee", "--json")
    assert [hit["name"] for hit in said.json_lines()[0]["hits"]] == cups
    with serving("index") as server:
        asked = {"text": "a photo of a rocket", "where": {"label": "coffee"}}
        assert [hit["name"] for hit in server.client.post("/search", json=asked).json()["hits"]] == cups


@pytest.mark.usefixtures("in_float32")
def test_eval_scores_class_names_and_captions(lookalike, photos, tmp_path):
    cosines, paths = publish("siglip", tmp_path / "model"), sorted(photos.glob("*/*"))

    def ap(text, positives):
        return naive_ap([paths[place] for place in np.argsort(-cosines(text, paths))], set(positives))

    model = "model=embedding", f"backbone.name={tmp_path / 'model'}", "backbone.image_size=32"
    lookalike("train", *model, *folder_data(photos), "text_queries=classes", "text_template='a {}'", "output_dir=run")
    expected = np.mean([ap(f"a {name}", photos.glob(f"{name}/*")) for name in CLASSES])
    assert metrics("run")["text_map"] == pytest.approx(expected, abs=0.01)

    Path("captions.csv").write_text("My captions\n\nCaption;Path\na rocket;rocket/00.jpg\na rocket;rocket/01.jpg\n")
    lookalike(
        "eval", "checkpoint=run/model.ckpt", *folder_data(photos), "text_queries=captions.csv", "output_dir=again"
    )
    assert metrics("again")["text_map"] == pytest.approx(ap("a rocket", photos.glob("rocket/0[01].jpg")), abs=0.01)


@pytest.mark.usefixtures("tiny_default_backbone", "without_onnx")
def test_an_index_that_cannot_take_text_names_an_encoder_that_can(photos, tmp_path):
    update_index(photos, tmp_path / "index")
    with pytest.raises(LookalikeError, match="siglip2_base"):
        PhotoIndex(tmp_path / "index").search_text("a cup")
