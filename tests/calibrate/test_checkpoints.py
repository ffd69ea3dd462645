"""Whatever a checkpoint holds that shapes the network is used, refused or named."""

from argparse import Namespace

import pytest
import timm
import torch
from PIL import Image

from demur import DemurError
from demur.limits import MAX_MODEL_BYTES
from demur_calibrate.classifier.sources.table import load_model
from tests.workstation import SEED

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def resnet(**options):
    return timm.create_model("test_resnet", num_classes=3, **options).eval()


@pytest.fixture
def load(tmp_path):
    torch.manual_seed(SEED)

    def run(checkpoint, model="timm:test_resnet"):
        torch.save(checkpoint, tmp_path / "best.pth")
        return load_model(model, tmp_path / "best.pth")

    return run


def by_timms_script(network, **settings):
    args = Namespace(**{"gp": None, "model_kwargs": {}, "train_interpolation": "random"} | settings)
    return {"arch": "test_resnet", "state_dict": network.state_dict(), "args": args}


def are_alike(one, other):
    pixels = torch.rand(2, 3, 64, 64)
    return torch.equal(one(pixels), other(pixels))


@pytest.mark.parametrize(
    ("built", "saved"),
    [
        ({"global_pool": "max"}, {"gp": "max"}),
        ({"global_pool": "catavgmax"}, {"gp": "catavgmax"}),
        ({"act_layer": "silu"}, {"model_kwargs": {"act_layer": "silu", "checkpoint_path": "x"}}),
    ],
)
def test_timms_saved_options_build_the_network(load, built, saved):
    network = resnet(**built)
    assert are_alike(load(by_timms_script(network, **saved)).network, network)


def test_timms_saved_options_prepare_the_image(load):
    found = load(by_timms_script(resnet(), img_size=48, mean=[0.25], std=[0.125]))
    tensor = found.preprocessing.run(Image.new("RGB", (90, 70), "white"))
    assert tensor.shape == (3, 48, 48) and tensor.unique().tolist() == [6]


def test_another_architecture_than_the_saved_one_is_refused(load):
    with pytest.raises(DemurError, match="Give timm:test_resnet"):
        load(by_timms_script(resnet()), "timm:resnet10t")


def test_settings_that_cannot_be_applied_are_named(load):
    network = resnet()
    with pytest.warns(UserWarning, match="trained with gp='max'"):
        load(by_timms_script(network, gp="max"), network)
    with pytest.warns(UserWarning, match="trained with global_pool='max', which"):
        load(
            {
                "state_dict": network.state_dict(),
                "hyper_parameters": {"global_pool": "max", "lr": 1},
            }
        )


@pytest.mark.parametrize("style", ["timm", "torchvision"])
def test_averaged_weights_are_used(load, style):
    last, averaged = resnet(), resnet()
    wrapped = torch.optim.swa_utils.AveragedModel(averaged)
    checkpoint = {
        "timm": {"state_dict": last.state_dict(), "state_dict_ema": averaged.state_dict()},
        "torchvision": {"model": last.state_dict(), "model_ema": wrapped.state_dict()},
    }[style]
    with pytest.warns(UserWarning, match="_ema are used"):
        assert are_alike(load(checkpoint).network, averaged)


def test_what_a_wrapper_holds_beside_the_network_is_not_dropped(load):
    state = {f"model.{key}": value for key, value in resnet().state_dict().items()}
    load(state | {"criterion.weight": torch.ones(3), "val_acc.tp": torch.ones(3)})
    scaling = {f"scaling.{k}": v for k, v in torch.nn.BatchNorm2d(3).state_dict().items()}
    with pytest.raises(DemurError, match=r"such as scaling\."):
        load(state | scaling)
    with pytest.warns(UserWarning, match="hold mean, temperature, which were left out"):
        load(state | {"mean": torch.ones(3), "temperature": torch.ones(1)})


@pytest.mark.parametrize("suffix", [".onnx", ".pt2", ".pt"])
def test_a_model_over_the_limit_is_refused_unread(tmp_path, suffix):
    with (path := tmp_path / f"m{suffix}").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES + 1)
    with pytest.raises(DemurError, match="over 2 GiB"):
        load_model(path, None)


def test_what_cannot_be_told_or_used_is_named_and_loads(load):
    network = resnet()
    state, partly = network.state_dict(), dict(resnet().named_parameters())
    for checkpoint, words in (
        ({f"model.{key}": state[key] for key in state} | {"ce.weight": torch.ones(3)}, "ce.weight"),
        ({"model": state, "model_ema": partly}, "not model_ema"),
        ({"state_dict": state, "ema": {"module": partly, "updates": 3}}, "not ema"),
        ({"state_dict": state, "hyper_parameters": {"model": {"pool": "max"}}}, "model.pool='max'"),
    ):
        with pytest.warns(UserWarning, match=words):
            assert are_alike(load(checkpoint).network, network)
