"""Which of a run's settings decide its figures, and which of them set it apart from other runs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

LENGTH_KEYS = ("model.num_bits", "model.dim", "model.bytes")

_RELEASE, LOSS_DEFAULTS = "release", "code.loss"
# These change where or how fast a run happens, not what it finds.
NO_SETTING = re.compile(
    r"(seed|output_dir|resume|also_test|save_rankings|save_model|(choices\.)?logger|data\.(num_workers|encoding_batch_size))(\..*)?"
)
_TRAINING = re.compile(
    r".*(learning_rate|weight_decay)|code\.loss|(choices\.)?(optimizer|scheduler|augmentation|callbacks)(\..*)?"
    r"|model\.(augment|trainable_stages|blend"
    r"|frozen_batch_norm|layer_decay|lora_rank|warmup_epochs|refit_head|loss|miner)(\..*)?"
    r"|data\.(sampling|samples_per_class|batch_size)"
    r"|trainer\.(limit_train_batches|accumulate_grad_batches|gradient_clip_val)"
)
_EPOCHS = "trainer.max_epochs"


@dataclass(frozen=True)
class Settings:
    values: Mapping[str, str]
    untrained: bool

    def differs(self, key: str, other: "Settings") -> bool:
        """A key that the other lacks is no difference if its release had none, or if it did not train."""
        if key in other.values:
            return self.values[key] != other.values[key]
        if key.startswith("code."):  # the other does not use this module
            return False
        unused = other.untrained and (_TRAINING.fullmatch(key) or key == _EPOCHS)
        return not unused and self.values[_RELEASE] == other.values[_RELEASE]


def settings_of(config: Mapping[str, Any], release: str, untrained: bool) -> Settings:
    """What decides a run's figures, but for its seed. Without training, no key of the training does."""
    values = {key: str(value) for key, value in config.items() if not NO_SETTING.fullmatch(key)}
    if untrained:
        values = {key: value for key, value in values.items() if not _TRAINING.fullmatch(key)}
        if values.get(_EPOCHS) != "0" or "model.trainable_stages" not in config:  # or the method never trains
            values.pop(_EPOCHS, None)
    return Settings(values | {_RELEASE: release}, untrained)


def labels(everyone: Sequence[Settings]) -> list[dict[str, str]]:
    """The release and the loss's arguments are named only where nothing else sets two rows apart."""
    named = [_label(own, everyone) for own in everyone]
    short = [{key: value for key, value in label.items() if key not in (_RELEASE, LOSS_DEFAULTS)} for label in named]
    return [label if short.count(label) == 1 else whole for label, whole in zip(short, named, strict=True)]


def _label(own: Settings, everyone: Sequence[Settings]) -> dict[str, str]:
    """`model=spoc` stands for all that its config file sets, so keys are compared only within one choice."""
    choices, keys = {}, {}
    for key, value in own.values.items():
        group = key.split(".")[0]
        if group == "choices":
            if any(own.differs(key, other) for other in everyone):
                choices[key.removeprefix("choices.")] = value
        else:
            choice = f"choices.{group}"
            peers = [other for other in everyone if other.values.get(choice) == own.values.get(choice)]
            if key in (f"{group}._target_", "code.lookalike"):  # a release may move a class, and has its own code
                peers = [peer for peer in peers if peer.values[_RELEASE] == own.values[_RELEASE]]
            if any(own.differs(key, peer) for peer in peers) and (key not in LENGTH_KEYS or value != "None"):
                keys[key] = value
    return choices | keys
