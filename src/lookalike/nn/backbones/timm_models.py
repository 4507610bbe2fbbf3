"""Networks from timm."""

import inspect
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from lookalike.errors import LookalikeError, suggestion
from lookalike.images.preprocess import Preprocessing
from lookalike.nn.backbones.base import READING, Activations, Backbone
from lookalike.nn.backbones.weights import PRETRAINED, RANDOM, fetching, load_strictly, read_weights


class TimmBackbone(Backbone):
    """A timm network. `reading` is the checkpoint format whose choice of output layers it follows."""

    network: Any

    def __init__(self, name: str, preprocessing: Preprocessing, reading: int = READING) -> None:
        super().__init__(name, preprocessing)
        self.reading = reading
        self.network = self._create(pretrained=False)

    @classmethod
    def load(cls, name: str, weights: str, image_size: int) -> Self:
        import timm

        _require_known(name)
        with fetching(name):
            recipe = timm.get_pretrained_cfg(name)
        assert recipe is not None
        if any("natively QuickGELU" in text for text in recipe.notes or ()):  # timm's plain name has another activation
            name = name.replace("_clip_", "_clip_quickgelu_")
        backbone = cls(name, Preprocessing(image_size, recipe.mean, recipe.std, recipe.interpolation))
        if weights == PRETRAINED:
            with fetching(name):
                backbone.network = backbone._create(pretrained=True)
        elif weights != RANDOM:
            classifier = recipe.classifier or ()
            heads = (classifier,) if isinstance(classifier, str) else classifier
            load_strictly(backbone, read_weights(weights), weights, tuple(f"{head}." for head in heads))
        backbone._require_own_output()
        return backbone

    def _create(self, *, pretrained: bool) -> nn.Module:
        import timm

        _require_known(name := self.name)
        options: dict[str, Any] = {}
        if timm.get_pretrained_cfg_value(name, "fixed_input_size"):
            options["img_size"] = self.preprocessing.image_size
        if self.reading == READING and name.startswith("vit_") and "dinov3" in name:
            options["global_pool"] = "token"  # as its authors do; timm takes the patches' mean
        network = timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
        if not hasattr(network, "forward_intermediates"):
            raise LookalikeError(f"timm's {name} does not give its feature maps. Choose another backbone.")
        return network

    def import_file(self, weights: Mapping[str, Tensor]) -> None:
        """Loads the weights through timm's own filter, which fits position embeddings to the image size."""
        adapt = getattr(inspect.getmodule(type(self.network)), "checkpoint_filter_fn", None)
        shapes = {name: tensor.shape for name, tensor in self.network.state_dict().items()}
        fits = shapes == {name: tensor.shape for name, tensor in weights.items()}
        self.import_weights(weights if fits or adapt is None else adapt(dict(weights), self.network))

    @torch.no_grad()
    def _require_own_output(self) -> None:
        self.probe()
        size = self.preprocessing.image_size
        pixels = torch.randn(1, 3, size, size, generator=torch.Generator().manual_seed(0))
        ours, own = self.eval().activations(pixels).layers[1], self.network(pixels)
        if ours.ndim != 2 or ours.shape != own.shape or (ours - own).norm() > 1e-3 * own.norm():
            raise LookalikeError(f"timm's {self.name} does not give its own output with its maps. Choose another.")

    def activations(self, pixels: Tensor) -> Activations:
        network: Any = self.network
        if getattr(network, "dynamic_img_size", True) is False and pixels.shape[2:] != network.patch_embed.img_size:
            _take_any_size(network)
        prefix_tokens = getattr(network, "num_prefix_tokens", None) if hasattr(network, "patch_embed") else None
        if self.reading < READING and (prefix_tokens is None or not (prefix_tokens or self.reading == 2)):
            return Activations.of_convolutions(
                network.forward_intermediates(pixels, norm=True, intermediates_only=True)
            )
        last, maps = network.forward_intermediates(pixels, norm="hiera" not in self.name)  # its head has a norm
        summary = last[:, 0] if self.reading == 1 else network.forward_head(last, pre_logits=True)
        averages = prefix_tokens is None or getattr(network, "global_pool", None) == "avg"
        if self.reading == READING and averages:
            return Activations.of_convolutions(maps, summary)
        return Activations.of_tokens(maps, summary)

    def stage_ends(self) -> list[nn.Module]:
        return [self.network.get_submodule(stage["module"]) for stage in self.network.feature_info]


def _take_any_size(network: Any) -> None:
    """Lets a transformer take any image size, as timm's `dynamic_img_size` does. No weight changes."""
    from timm.layers import Format

    patches, network.dynamic_img_size = network.patch_embed, True
    patches.strict_img_size, patches.dynamic_img_pad, patches.flatten, patches.output_fmt = (
        False,
        True,
        False,
        Format.NHWC,
    )


def _require_known(name: str) -> None:
    """Refuses a name that timm does not list, so that a checkpoint cannot point it at a hub or a folder."""
    import timm

    if ":" in name or not timm.is_model(name):
        hint = suggestion(name, timm.list_models())
        raise LookalikeError(f"timm has no network called {name}.{hint} Hugging Face names have the form owner/name.")
