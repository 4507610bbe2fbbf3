import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from support import crop
from torchvision.models import get_model
from torchvision.transforms.functional import InterpolationMode, center_crop, resize

from lookalike.checkpoint.schema import describe, own_parts, rebuild
from lookalike.errors import LookalikeError
from lookalike.images.decode import ImageSource
from lookalike.images.preprocess import decode
from lookalike.nn.backbones import create_backbone

IMAGES = torch.randint(256, (2, 3, 64, 64), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


@pytest.fixture(scope="module")
def hub_folders(tmp_path_factory):
    import transformers as hub

    small = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    models = {
        "dinov2": hub.Dinov2Model(hub.Dinov2Config(**small)),
        "vit": hub.ViTForImageClassification(hub.ViTConfig(**small, intermediate_size=16)),
        "resnet": hub.ResNetForImageClassification(
            hub.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 32], depths=[1, 1, 1])
        ),
    }
    root = tmp_path_factory.mktemp("hub")
    for name, model in models.items():
        model.save_pretrained(root / name)
        (root / name / "preprocessor_config.json").write_text('{"image_mean": [0.1, 0.2, 0.3], "image_std": [1, 1, 1]}')
    return root


@pytest.mark.parametrize(
    "name",
    [
        "test_resnet",
        "test_vit",
        "test_convnext",
        "test_efficientnet",
        "alexnet",
        "googlenet",
        "hub/dinov2",
        "hub/vit",
        "hub/resnet",
    ],
)
def test_every_backbone_keeps_the_contract(name, hub_folders):
    if name.startswith("hub/"):
        backbone = create_backbone(str(hub_folders / name[4:]), image_size=64)
        assert backbone.preprocessing.mean == [0.1, 0.2, 0.3]
    else:
        backbone = create_backbone(name, "random", 64)
    activations = backbone(IMAGES)
    assert len(activations.maps) == len(backbone.stage_ends()) >= 3
    assert all(maps.shape[0] == 2 and maps.shape[2] == maps.shape[3] for maps in activations.maps)
    assert [layer.ndim for layer in activations.layers] == [2, 2]

    copy = rebuild(describe(backbone), own_parts())
    copy.import_weights(backbone.export_weights())
    torch.testing.assert_close(copy.eval()(IMAGES).layers, activations.layers)

    backbone.unfreeze(1)
    learning = backbone.train()(IMAGES)
    assert learning.maps[-1].requires_grad
    assert not learning.maps[-2].grad_fn or name.endswith(("vit", "dinov2"))  # their last norm serves every stage
    assert not next(backbone.parameters()).requires_grad
    torch.testing.assert_close(learning.maps[-2], activations.maps[-2])  # no batch statistics in frozen stages
    backbone.unfreeze("all")
    assert all(weight.requires_grad for weight in backbone.parameters())


def test_alexnet_from_a_local_file_gives_the_real_fc6_and_fc7(tmp_path):
    original = get_model("alexnet").eval()
    torch.save(original.state_dict(), tmp_path / "alexnet.pth")
    backbone = create_backbone("alexnet", str(tmp_path / "alexnet.pth"), 64)
    pixels = torch.randn(2, 3, 64, 64)
    flat = original.avgpool(original.features(pixels)).flatten(1)
    torch.testing.assert_close(
        backbone.activations(pixels).layers, (original.classifier[:3](flat), original.classifier[:6](flat))
    )


def test_timms_vgg_gives_the_real_fc6_and_fc7(tmp_path):
    original = timm.create_model("vgg11").eval()
    save_file(original.state_dict(), tmp_path / "vgg.safetensors")
    backbone = create_backbone("timm/vgg11.tv_in1k", str(tmp_path / "vgg.safetensors"), before_relu=True)
    pixels = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        ours, maps = backbone.activations(pixels), original.forward_features(pixels)
        fc6 = original.pre_logits.fc1(maps).relu().flatten(1)
        torch.testing.assert_close(ours.layers, (fc6, original.forward_head(maps, pre_logits=True)))
    assert ours.maps[-1].min() < 0


@pytest.mark.parametrize(
    ("key", "prefix"),
    [("model_state_dict", ""), (None, "module."), ("state_dict", "model."), ("net", "_orig_mod.module.")],
)
def test_weights_load_as_training_scripts_save_them(tmp_path, key, prefix):
    source = create_backbone("test_resnet", "random", 64)
    weights = {prefix + name: tensor for name, tensor in source.export_weights().items()}
    optimizer = {"state": {0: {"step": torch.tensor(1)}}, "param_groups": []}
    torch.save({"epoch": 3, "optimizer": optimizer, key: weights} if key else weights, tmp_path / "saved.pt")
    loaded = create_backbone("test_resnet", str(tmp_path / "saved.pt"), 64)
    torch.testing.assert_close(loaded(IMAGES).layers, source(IMAGES).layers)


@pytest.mark.parametrize(("share", "shorter_side"), [(1, 64), (0.5, 128)])
def test_the_crops_share_is_torchvisions_resize_and_centre_crop(share, shorter_side):
    picture = crop("astronaut", 0, size=(384, 256))
    backbone = create_backbone("test_resnet", "random", 64, resize="crop", crop_share=share)
    preprocessing = rebuild(describe(backbone), own_parts()).preprocessing
    expected = center_crop(resize(picture, shorter_side, InterpolationMode(preprocessing.interpolation)), 64)
    assert (
        np.abs(np.asarray(decode(ImageSource(picture), preprocessing).picture, float) - np.asarray(expected)).mean() < 1
    )


def test_googlenet_scales_its_input_as_its_weights_expect(tmp_path):
    original = get_model("googlenet", transform_input=True, init_weights=False).eval()
    torch.save(original.state_dict(), tmp_path / "googlenet.pth")
    original.fc = torch.nn.Identity()
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    ours = create_backbone("googlenet", str(tmp_path / "googlenet.pth"), 64)(IMAGES).layers[1]
    torch.testing.assert_close(ours, original((IMAGES / 255 - mean) / std), rtol=1e-3, atol=1e-12)


def test_the_spoc_papers_map_is_37_by_37_and_before_the_relu():
    with torch.device("meta"):
        assert create_backbone("vgg19", "random", 592).probe().maps[-1].shape == (1, 512, 37, 37)
    backbone = create_backbone("alexnet", "random", 64, before_relu=True)
    before = backbone(IMAGES).maps[-1]
    backbone.before_relu = False
    assert before.min() < 0
    torch.testing.assert_close(before.relu(), backbone(IMAGES).maps[-1])


@pytest.mark.parametrize("name", ["test_resnet", "hub/dinov2"])
def test_weights_load_strictly(tmp_path, hub_folders, name):
    name, file = name.replace("hub", str(hub_folders)), tmp_path / "weights.safetensors"
    source = create_backbone(name, "random", 64)
    weights = source.export_weights()
    save_file(weights, file)
    torch.testing.assert_close(create_backbone(name, str(file), 64)(IMAGES).layers, source(IMAGES).layers)
    del weights[min(key for key in weights if key.endswith(".weight"))]
    save_file(weights, file)
    with pytest.raises(LookalikeError, match="do not fit"):
        create_backbone(name, str(file), 64)
    file.write_text("not weights")
    with pytest.raises(LookalikeError, match="not a weights file"):
        create_backbone(name, str(file), 64)


def test_a_failed_download_is_an_error_and_no_random_start(monkeypatch):
    def offline(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    with pytest.raises(LookalikeError, match=r"no connection.*backbone\.weights=FILE"):
        create_backbone("googlenet")
