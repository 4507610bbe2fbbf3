"""Networks from timm."""

from typing import Any, Self

from torch import Tensor, nn

from lookalike.errors import LookalikeError, suggestion
from lookalike.images.preprocess import Preprocessing
from lookalike.nn.backbones.base import Activations, Backbone
from lookalike.nn.backbones.weights import PRETRAINED, RANDOM, fetching, load_strictly, read_weights


class TimmBackbone(Backbone):
    """Without `own_summary`, a transformer's last layer is its first token, as in checkpoints of format 1."""

    network: Any

    def __init__(self, name: str, preprocessing: Preprocessing, own_summary: bool = True) -> None:
        super().__init__(name, preprocessing)
        self.own_summary = own_summary
        self.network = _create(name, preprocessing.image_size, pretrained=False)

    @classmethod
    def load(cls, name: str, weights: str, image_size: int) -> Self:
        import timm

        _require_known(name)
        with fetching(name):
            recipe = timm.get_pretrained_cfg(name)
        assert recipe is not None
        backbone = cls(name, Preprocessing(image_size, recipe.mean, recipe.std, recipe.interpolation))
        if weights == PRETRAINED:
            with fetching(name):
                backbone.network = _create(name, image_size, pretrained=True)
        elif weights != RANDOM:
            classifier = recipe.classifier or ()
            heads = (classifier,) if isinstance(classifier, str) else classifier
            load_strictly(backbone, read_weights(weights), weights, tuple(f"{head}." for head in heads))
        return backbone

    def activations(self, pixels: Tensor) -> Activations:
        network = self.network
        prefix_tokens = getattr(network, "num_prefix_tokens", None) if hasattr(network, "patch_embed") else None
        if prefix_tokens is None or not (prefix_tokens or self.own_summary):
            maps = network.forward_intermediates(pixels, norm=True, intermediates_only=True)
            return Activations.of_convolutions(maps)
        tokens, maps = network.forward_intermediates(pixels, norm=True)
        summary = network.forward_head(tokens, pre_logits=True) if self.own_summary else tokens[:, 0]
        return Activations.of_tokens(maps, summary)

    def stage_ends(self) -> list[nn.Module]:
        return [self.network.get_submodule(stage["module"]) for stage in self.network.feature_info]


def _require_known(name: str) -> None:
    """Also keeps a name read from a checkpoint from pointing timm at a hub or a folder."""
    import timm

    if ":" in name or not timm.is_model(name):
        hint = suggestion(name, timm.list_models())
        raise LookalikeError(f"timm has no network called {name}.{hint} Hugging Face names have the form owner/name.")


def _create(name: str, image_size: int, *, pretrained: bool) -> nn.Module:
    import timm

    _require_known(name)
    fixed_size = timm.get_pretrained_cfg_value(name, "fixed_input_size")
    size: dict[str, Any] = {"img_size": image_size} if fixed_size else {}
    network = timm.create_model(name, pretrained=pretrained, num_classes=0, **size)
    if not hasattr(network, "forward_intermediates"):
        raise LookalikeError(f"timm's {name} does not give its feature maps. Choose another backbone.")
    return network
