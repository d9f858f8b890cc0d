import pytest
import torch
from tiny_vision import first_pixel


def test_empty_image(device):
    with pytest.raises(IndexError):
        first_pixel(torch.empty(3, 0, 0, device=device))


def test_first_pixel(image):
    assert first_pixel(image) == 0.5
