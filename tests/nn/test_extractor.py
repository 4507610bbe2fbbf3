import torch
from support import crop, to_tensor
from torch.nn.functional import normalize

from lookalike.cache.features import FeatureCache
from lookalike.files import file_digest
from lookalike.images.decode import ImageSource
from lookalike.nn.backbones import create_backbone
from lookalike.nn.encoder import Extractor
from lookalike.nn.readouts import Pooled


def test_turned_views_are_added_at_their_weight_and_cached_apart(photos):
    backbone, picture = create_backbone("test_resnet", "random", 64), crop("coffee", 0, (64, 64))
    plain, turned = Extractor(backbone, Pooled()), Extractor(backbone, Pooled(), turned_weight=0.25)
    plain.precision = turned.precision = torch.float32
    upright, left, right = normalize(views := plain(to_tensor([picture.rotate(angle) for angle in (0, 90, -90)])))
    torch.testing.assert_close(
        turned(to_tensor([picture]))[0], views[0].norm() * (upright + 0.25 * (left + right)) / 1.5
    )

    source, cpu = ImageSource(photos / "coffee/00.jpg"), torch.device("cpu")
    FeatureCache(plain, cpu).extract(to_tensor([picture]), [source], [file_digest(source.content)])
    assert FeatureCache(plain, cpu).known.get([source])[0] is not None
    assert FeatureCache(turned, cpu).known.get([source])[0] is None
