"""The processes of `lookalike index --devices N`: started here by Lightning, or from outside by torchrun or SLURM."""

import os
from datetime import timedelta

import torch.distributed as distributed

from lookalike.errors import LookalikeError, first_line, require_count
from lookalike.index.encoding.devices import Devices

# The others wait while the first reads every file. If it dies they know at once, as gloo's connection closes.
_TIMEOUT = timedelta(days=7)


def launch(device: str | None, count: int | None) -> Devices:
    own = Devices.named(device)
    if count is None:
        count = int(os.environ["LOCAL_WORLD_SIZE"]) if distributed.is_torchelastic_launched() else 1
    require_count("--devices", count)
    if count == 1 and not distributed.is_torchelastic_launched():
        return own
    if own.device.index is not None:
        raise LookalikeError(f"--device {device} is one device. For several, give --device {own.device.type}.")

    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments import LightningEnvironment
    from lightning_fabric.strategies import DDPStrategy
    from lightning_fabric.utilities.exceptions import MisconfigurationException

    from lookalike.experiment.trainer import outside_launcher, quieten_lightning

    quieten_lightning()
    launcher = outside_launcher()
    nodes = max(launcher.world_size() // count, 1) if launcher else 1
    strategy = DDPStrategy(process_group_backend="gloo", timeout=_TIMEOUT)  # signatures are on the CPU anyway
    try:
        plugins = launcher or LightningEnvironment()
        fabric = Fabric(accelerator=own.device.type, strategy=strategy, devices=count, num_nodes=nodes, plugins=plugins)
        fabric.launch()
    except (MisconfigurationException, ValueError) as error:
        raise LookalikeError(f"--devices {count} does not work here: {first_line(error)}.") from error
    return Devices(fabric.device, fabric.global_rank, fabric.world_size)
