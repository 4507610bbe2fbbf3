import json
import socket
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import folder_data

from lookalike.checkpoint.file import read_checkpoint
from lookalike.errors import LookalikeError


@pytest.fixture
def checkpoint(lookalike, photos):
    lookalike.train("run", "model.num_bits=12", *folder_data(photos))
    return Path("run/model.ckpt")


def rewrite(path, change):
    content = torch.load(path, weights_only=True)
    header = json.loads(content["lookalike"])
    change(header, content["state_dict"])
    torch.save(content | {"lookalike": json.dumps(header)}, "changed.ckpt")
    return Path("changed.ckpt")


def test_both_checkpoints_open_with_weights_only_and_without_the_network(checkpoint, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it went online"))
    for path in (checkpoint, checkpoint.with_name("last.ckpt")):
        assert "state_dict" in torch.load(path, weights_only=True)
        assert read_checkpoint(path).encoder.encode(torch.zeros(1, 3, 64, 64)).num_bits == 12


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header, _: header.update(format_version=99), "newer.*Upgrade"),
        (lambda header, _: header["encoder"].update({"class": "pathlib.Path"}), "pathlib.Path, which is no part"),
        (lambda header, _: header["encoder"].update({"class": "lookalike.update_index"}), "no part"),
        (
            lambda header, _: header["encoder"]["arguments"]["extractor"]["arguments"]["backbone"]["arguments"].update(
                name="local-dir:x"
            ),
            "no network",
        ),
        (lambda _, tensors: tensors.pop("encoder.head.prototypes"), "damaged"),
        (lambda _, tensors: tensors.pop("encoder.extractor.backbone.network.conv1.0.weight"), "damaged"),
    ],
)
def test_a_changed_checkpoint_is_refused(checkpoint, change, message):
    with pytest.raises(LookalikeError, match=message):
        read_checkpoint(rewrite(checkpoint, change))


def test_a_flipped_byte_is_noticed(checkpoint):
    content = bytearray(checkpoint.read_bytes())
    weights = read_checkpoint(checkpoint).encoder.head.prototypes.detach().numpy().tobytes()
    content[content.index(weights) + 5] ^= 1
    checkpoint.write_bytes(content)
    with pytest.raises(LookalikeError, match="damaged"):
        read_checkpoint(checkpoint)


def places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        yield tree, key
        yield from places(value)


ODD_VALUES = [None, True, -1, 0, 3, 10**5, 10**12, 1e300, float("nan"), "", "x", [], [10**6], {}, {"mapping": 1}]
ODD_VALUES += [{"class": "torch.nn.Linear", "arguments": {"in_features": 10**6, "out_features": 10**6}}]


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(place=st.integers(0, 10**6), value=st.sampled_from(ODD_VALUES))
def test_any_changed_description_gives_an_encoder_that_works_or_a_message(checkpoint, place, value):
    def change(header, _):
        every = list(places(header["encoder"]))
        holder, key = every[place % len(every)]
        holder[key] = value

    try:
        encoder = read_checkpoint(rewrite(checkpoint, change)).encoder
    except LookalikeError:
        return
    size = encoder.extractor.backbone.preprocessing.image_size
    assert len(encoder.encode(torch.zeros(1, 3, size, size))) == 1


def test_how_a_picture_is_made_square_is_kept(lookalike, photos):
    lookalike.train("run", "model=sum", "backbone.resize=pad", *folder_data(photos))
    assert read_checkpoint(Path("run/model.ckpt")).encoder.extractor.backbone.preprocessing.resize == "pad"
