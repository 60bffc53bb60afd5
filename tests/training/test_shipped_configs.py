import pytest
import torch

from stnkit.training.checkpoints import load_model

CHOICES = ["data=mnist", "data=fashion_mnist", "model=cnn", "model=fcn", "optimizer=sgd"]


@pytest.mark.parametrize("choice", CHOICES)
def test_a_shipped_config_trains_and_reloads(train, idx_root, choice):
    folder = train(choice, f"data.root={idx_root}", "trainer.max_steps=1")
    assert load_model(folder / "checkpoints/best.ckpt")(torch.rand(3, 1, 42, 42)).shape == (3, 10)
