import sys

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from support import naive_ap, plain_trainer, tiny_backbone
from torch.utils.data import DataLoader, TensorDataset

from lookalike import CSQ, HDSH, ITQ, PQ, Folder, LookalikeError, MetricLearning, SPoC
from lookalike.checkpoint.file import read_checkpoint
from lookalike.search import Gallery


@pytest.mark.parametrize(
    ("method", "options"),
    [(SPoC, {}), (ITQ, {}), (CSQ, {}), (MetricLearning, {"dim": 16}), (HDSH, {"trainable_stages": 1})],
)
def test_any_method_is_stored_in_so_many_bytes_and_opens_again(photos, tmp_path, method, options):
    model, data, trainer = method(tiny_backbone(), bytes=11, **options), Folder(path=photos), plain_trainer()
    trainer.fit(model, datamodule=data)
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    (figures,) = trainer.test(model, datamodule=data, verbose=False)
    assert any("quantiser is fitted on only" in note for note in model.notes)
    assert read_checkpoint(tmp_path / "model.ckpt").encoder.encode(torch.zeros(1, 3, 64, 64)).bytes_per_image == 11
    loaded = method.load_from_checkpoint(tmp_path / "model.ckpt")
    assert plain_trainer().test(loaded, datamodule=data, verbose=False)[0]["test/map"] == figures["test/map"]


def test_the_quantiser_follows_a_backbone_that_learns_also_with_no_validation_and_after_resuming(tmp_path):
    images = torch.randint(256, (40, 3, 64, 64), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    loader = DataLoader(TensorDataset(images, torch.arange(40) % 4), batch_size=20)
    options = {"bytes": 8, "trainable_stages": 1, "backbone_learning_rate": 0.01}
    plain_trainer(saver := ModelCheckpoint(tmp_path), max_epochs=1).fit(HDSH(tiny_backbone(), **options), loader)
    plain_trainer(max_epochs=2).fit(model := HDSH(tiny_backbone(), **options), loader, ckpt_path=saver.best_model_path)
    for trained in (model.eval(), HDSH.load_from_checkpoint(saver.best_model_path)):
        assert torch.allclose(trained.encoder.head.quantiser.mean, trained(images).mean(dim=0), atol=1e-4)


@pytest.mark.parametrize("wrong", [7, 257, 16.0, True, "16"])
def test_a_size_out_of_range_is_refused(wrong):
    with pytest.raises(LookalikeError, match="whole number from 8 to 256"):
        SPoC(bytes=wrong)


@pytest.mark.parametrize("method", [CSQ, ITQ])
def test_other_codes_take_damping_and_weighted_bits(photos, tmp_path, method):
    trainer = plain_trainer(max_epochs=1)
    trainer.fit(method(tiny_backbone(), damping=True, weighted_bits=True), datamodule=Folder(path=photos))
    trainer.save_checkpoint(tmp_path / "model.ckpt")
    head = read_checkpoint(tmp_path / "model.ckpt").encoder.head
    (damping,) = [tensor for name, tensor in head.state_dict().items() if name.endswith("damping")]
    assert damping.abs().max() > 0.01
    with torch.no_grad():
        codes = head.signatures(torch.rand(20, damping.shape[1], generator=torch.Generator().manual_seed(0)))
    weighted, plain = (Gallery(codes.stored(), *rule).search(codes[:1], 20).scores for rule in ([head.rule], []))
    assert weighted[0, 0] == 1 and not np.allclose(weighted, plain)


@pytest.mark.skipif(sys.platform == "darwin", reason="faiss crashes beside torch there")
def test_pq_is_within_a_hundredth_of_the_map_of_faiss():
    faiss = pytest.importorskip("faiss")
    generator, labels = torch.Generator().manual_seed(0), torch.arange(3000) % 100
    means, noise = torch.randn(100, 768, generator=generator), torch.randn(3000, 768, generator=generator)
    images = (
        (128 + 60 * (0.75 * means[labels] + noise) / torch.arange(8.0, 776) ** 0.6).to(torch.uint8).view(-1, 3, 16, 16)
    )

    model = PQ(torch.nn.Flatten(), bytes=16)  # so the pixels are the features
    plain_trainer().fit(model, DataLoader(TensorDataset(images[:2000], labels[:2000]), batch_size=500))
    signatures = model.encoder.encode(images[2000:])
    train, gallery = model.own_head.aggregation(model.encoder.extractor(images)).split(2000)
    ours = Gallery(signatures.stored()).search(signatures, 1000).positions

    index = faiss.index_factory(768, "PCAR64,L2norm,PQ32x4np")
    index.train(train.numpy())
    index.add(gallery.numpy())
    assert index.sa_code_size() == signatures.bytes_per_image
    maps = [
        np.mean([naive_ap(row, {*range(query % 100, 1000, 100)} - {query}, [query]) for query, row in enumerate(rows)])
        for rows in (ours.tolist(), index.search(gallery.numpy(), 1000)[1].tolist())
    ]
    assert 0.5 < maps[1] < 0.95
    assert maps[0] == pytest.approx(maps[1], abs=0.01)
