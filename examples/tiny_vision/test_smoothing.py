import torch
from tiny_vision import blur


def test_blur(image):
    torch.testing.assert_close(blur(image), image)
