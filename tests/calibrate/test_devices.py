import onnxruntime
import pytest
import torch

from demur import DemurError
from demur.engine import providers
from demur_calibrate.classifier.sources.from_saved_torch import from_program
from demur_calibrate.devices import torch_device


@pytest.mark.filterwarnings("ignore:Attacks use the GPU")
@pytest.mark.parametrize(
    ("device", "gpu", "has_cudnn"), [("cuda", 0, True), ("cuda:2", 2, True), ("cuda", 0, False)]
)
def test_activations_are_harvested_on_the_chosen_gpu(quick, monkeypatch, device, gpu, has_cudnn):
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

        def get_provider_graph_assignment_info(self):
            return []

        def run(self, *arguments):
            if self.first == providers.CUDA and not has_cudnn:
                raise RuntimeError("cuDNN is unavailable")
            return super().run(*arguments)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Pretending)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: list(providers.AUTO_ORDER))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    made = quick(device=device, detector="msp", skip=["corrupted", "ood", "adversarial"])
    assert asked == [gpu] and made.card.provider == ("cuda" if has_cudnn else "cpu")
    assert any("harvesting uses the CPU" in note for note in made.notes) != has_cudnn


def test_an_exported_program_runs_on_the_device_of_its_input(tmp_path):
    class MakesATensor(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x.float() + torch.arange(4, device=x.device)).to(x.device)

    network, example = MakesATensor(4, 3), torch.ones(2, 4)
    torch.export.save(torch.export.export(network, (example,)), tmp_path / "m.pt2")
    loaded = from_program(tmp_path / "m.pt2").network
    assert torch.equal(loaded(example), network(example))
    assert loaded.to("meta")(example.to("meta")).is_meta  # a device that needs no hardware


def test_a_gpu_that_torch_cannot_use_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(DemurError, match="torch cannot use cuda"):
        torch_device("cuda")
