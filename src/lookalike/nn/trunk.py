"""Cutting any backbone in two: the frozen *trunk*, whose output can be cached, and the stages that learn."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from lookalike.nn.backbones.base import Backbone
from lookalike.nn.encoder import Extractor

_TRIAL_IMAGES = 2


class _Reached(Exception):
    """Ends a forward pass at the trunk's last module, and carries its output."""


@dataclass(frozen=True)
class Trunk:
    """A backbone's frozen first stages, whose output can be cached. The rest runs with these modules skipped.

    Attributes:
        last: the name of the module whose output is the trunk's.
        shapes: of each trunk module's output for one image, by its name.
        later: the names of the modules that run after the trunk.
    """

    last: str
    shapes: Mapping[str, torch.Size]
    later: frozenset[str]

    @classmethod
    def of(cls, extractor: Extractor) -> Self | None:
        """Splits an extractor. Returns None if no stage is frozen, or if the two parts change the features."""
        backbone = extractor.backbone
        size, was_training = backbone.preprocessing.image_size, backbone.training
        images = torch.randint(256, (_TRIAL_IMAGES, 3, size, size), generator=torch.Generator().manual_seed(0))
        images, precision = images.to(next(backbone.parameters()).device), extractor.precision
        try:
            extractor.eval().precision = torch.float32
            calls, whole = _trace(extractor, images)
            if (trunk := cls._from_calls(backbone, calls)) is None:
                return None
            with torch.no_grad():
                in_parts = trunk.features(extractor, trunk.outputs(extractor, images))
            return trunk if torch.allclose(in_parts, whole, rtol=1e-3, atol=1e-3) else None
        except RuntimeError:  # such as a network that writes into a skipped module's output
            return None
        finally:
            extractor.train(was_training).precision = precision

    @classmethod
    def _from_calls(cls, backbone: Backbone, calls: list[tuple[str, torch.Size | None]]) -> Self | None:
        counts, ends = Counter(name for name, _ in calls), backbone.stage_ends()
        frozen = {name: shape for name, shape in calls if shape is not None and counts[name] == 1}
        if not (frozen_ends := [name for name in frozen if backbone.get_submodule(name) in ends]):
            return None
        names, last = [name for name, _ in calls], frozen_ends[-1]
        before, after = names[: names.index(last) + 1], names[names.index(last) + 1 :]
        skipped = [name for name in before if name in frozen]
        outermost = [name for name in skipped if not name.startswith(tuple(f"{other}." for other in skipped))]
        later = {name for name in after if name not in before and not last.startswith(f"{name}.")}
        return cls(last, {name: frozen[name] for name in outermost}, frozenset(later))

    def weights(self, backbone: Backbone) -> dict[str, Tensor]:
        """All weights that the trunk's output can depend on."""
        inside_later = tuple(f"{name}." for name in self.later)
        state = backbone.state_dict(keep_vars=True).items()
        return {name: part for name, part in state if not part.requires_grad and not name.startswith(inside_later)}

    @torch.no_grad()
    def outputs(self, extractor: Extractor, images: Tensor) -> Tensor:
        def stop(module: nn.Module, inputs: Any, output: Tensor) -> None:
            raise _Reached(output)

        parts = []
        with extractor.backbone.get_submodule(self.last).register_forward_hook(stop), extractor.autocast(images.device):
            for chunk in extractor.chunks(images):
                try:
                    extractor.backbone.forward(chunk)
                except _Reached as reached:
                    parts.append(reached.args[0].float())
        return torch.cat(parts)

    def features(self, extractor: Extractor, outputs: Tensor) -> Tensor:
        """What the extractor gives for the images whose trunk gave these outputs."""
        backbone, parts = extractor.backbone, []
        size = backbone.preprocessing.image_size
        for chunk in extractor.chunks(outputs):
            with self._skipped(backbone, chunk), extractor.autocast(outputs.device):
                activations = backbone.activations(chunk.new_zeros(()).expand(len(chunk), 3, size, size))
            with torch.autocast(outputs.device.type, enabled=False):
                parts.append(extractor.readout(activations))
        return torch.cat(parts)

    @contextlib.contextmanager
    def _skipped(self, backbone: Backbone, outputs: Tensor) -> Iterator[None]:
        blank = outputs.new_zeros(())
        answers = {name: blank.expand(len(outputs), *shape) for name, shape in self.shapes.items()}
        answers[self.last] = outputs.clone(memory_format=torch.channels_last if outputs.ndim == 4 else None)
        for name, answer in answers.items():
            vars(backbone.get_submodule(name))["forward"] = lambda *_, answer=answer, **__: answer
        try:
            yield
        finally:
            for name in answers:
                del backbone.get_submodule(name).forward


def _trace(extractor: Extractor, images: Tensor) -> tuple[list[tuple[str, torch.Size | None]], Tensor]:
    """The modules in the order in which they finish, and the features.

    Each has its output's shape for one image, unless that output is no batch or has a learning weight behind it.
    """
    calls: list[tuple[str, torch.Size | None]] = []
    names = {module: name for name, module in extractor.backbone.network.named_modules(prefix="network")}

    def record(module: nn.Module, inputs: Any, output: Any) -> None:
        is_frozen = isinstance(output, Tensor) and output.shape[:1] == images.shape[:1] and not output.requires_grad
        calls.append((names[module], output.shape[1:] if is_frozen else None))

    with contextlib.ExitStack() as hooks, torch.inference_mode(False), torch.enable_grad():
        for module in names:
            hooks.enter_context(module.register_forward_hook(record))
        with extractor.autocast(images.device):
            activations = extractor.backbone.forward(images.clone())
        return calls, extractor.readout(activations).detach()
