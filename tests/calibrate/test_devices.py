import onnxruntime
import pytest
import torch

from demur import DemurError
from demur.engine import providers
from demur_calibrate.devices import torch_device


@pytest.mark.parametrize(("device", "gpu"), [("cuda", 0), ("cuda:2", 2)])
def test_activations_are_harvested_on_the_chosen_gpu(quick, monkeypatch, device, gpu):
    """The GPUs are pretended: a session that asks for one is recorded, and runs on the CPU."""
    asked = []

    class Pretending(onnxruntime.InferenceSession):
        def __init__(self, content, options, chain, **rest):
            self.first = chain[0] if isinstance(chain[0], str) else chain[0][0]
            if self.first == providers.CUDA:
                asked.append(chain[0][1]["device_id"])
            super().__init__(content, options, [providers.CPU], **rest)

        def get_providers(self):
            return [self.first]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Pretending)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: list(providers.AUTO_ORDER))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    made = quick(device=device, detector="msp", skip=["corrupted", "ood", "adversarial"])
    assert asked == [gpu] and made.card.provider == "cuda"


def test_a_gpu_that_torch_cannot_use_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(DemurError, match="torch cannot use cuda"):
        torch_device("cuda")
