import torch
from tiny_vision import brightness, grayscale


def test_grayscale(image):
    torch.testing.assert_close(grayscale(image), image[0])


def test_brightness(image):
    assert brightness(image) == 0.5
