"""A library small enough to read, with the kinds of trouble that real ones meet on MPS."""

import ctypes

import torch


def grayscale(image):
    weights = torch.tensor([0.299, 0.587, 0.114], device=image.device, dtype=image.dtype)
    return (image * weights[:, None, None]).sum(0)


def blur(image):
    return torch.nn.functional.avg_pool2d(image, 3, stride=1, padding=1, count_include_pad=False)


def brightness(image):
    """Fails on MPS, which has no float64."""
    return image.double().mean().item()


def first_pixel(image):
    """Reads the tensor's memory directly, and forgets that an empty tensor has none: a real segfault."""
    pixels = image.float().cpu().contiguous()
    return ctypes.c_float.from_address(pixels.data_ptr()).value
