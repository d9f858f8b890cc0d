import pytest
import torch


@pytest.fixture
def image(device, dtype):
    return torch.full((3, 8, 8), 0.5, device=device, dtype=dtype)
