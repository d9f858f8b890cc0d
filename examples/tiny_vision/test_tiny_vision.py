import pytest
import torch
from tiny_vision import blur, brightness, first_pixel, grayscale


@pytest.fixture
def image(device, dtype):
    return torch.full((3, 8, 8), 0.5, device=device, dtype=dtype)


def test_grayscale(image):
    torch.testing.assert_close(grayscale(image), image[0])


def test_first_pixel(image):
    assert first_pixel(image) == 0.5


def test_first_pixel_of_an_empty_image(device):
    with pytest.raises(IndexError):
        first_pixel(torch.empty(3, 0, 0, device=device))


def test_blur(image):
    torch.testing.assert_close(blur(image), image)


def test_brightness(image):
    assert brightness(image) == 0.5
