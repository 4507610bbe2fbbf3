import pytest
import torch

from lookalike.backbones import create_backbone


@pytest.fixture
def tiny_default_backbone(monkeypatch):
    def tiny():
        torch.manual_seed(0)
        return create_backbone("test_resnet", "random", 64)

    monkeypatch.setattr("lookalike.collection.encoding.create_backbone", tiny)
