"""A hub model's input must be the one that its own library makes, or the model is refused."""

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers as hf
from PIL import Image
from sklearn.datasets import load_sample_image

from demur import DemurError
from demur.images.preparing import prepare
from demur_calibrate.classifier.input_form import settle_input
from demur_calibrate.classifier.own_preparation import OwnPreprocessing
from demur_calibrate.classifier.sources.from_hugging_face import processor_preprocessing
from demur_calibrate.classifier.sources.from_timm import timm_preprocessing
from demur_calibrate.classifier.sources.from_torchvision import from_torchvision
from demur_calibrate.classifier.sources.source import SourceModel
from demur_calibrate.classifier.sources.weights import Checkpoint
from demur_calibrate.options import InputOptions
from tests.helpers import run_plainly
from tests.workstation import lowered

SQUARE, EDGE = {"height": 64, "width": 64}, {"shortest_edge": 64}
TIMM = {
    "input_size": (3, 64, 64),
    "interpolation": "bicubic",
    "mean": (0.4,) * 3,
    "std": (0.2, 0.3, 0.4),
}
PROCESSORS = {
    "ViT": lambda: hf.ViTImageProcessor(size=SQUARE),
    "ViT in Pillow": lambda: hf.ViTImageProcessorPil(size=SQUARE),
    "ConvNeXt": lambda: hf.ConvNextImageProcessor(size=EDGE, crop_pct=0.875),
    "BiT": lambda: hf.BitImageProcessor(size={"shortest_edge": 73}, crop_size=SQUARE),
    "MobileViT": lambda: hf.MobileViTImageProcessor(size={"shortest_edge": 72}, crop_size=SQUARE),
    "LeViT": lambda: hf.LevitImageProcessor(size=EDGE, crop_size=SQUARE),
    "EfficientNet": lambda: hf.EfficientNetImageProcessor(size=SQUARE),
    "EfficientNet with an offset": lambda: hf.EfficientNetImageProcessor(
        size=SQUARE, rescale_offset=True, rescale_factor=1 / 127.5, include_top=False
    ),
    "PP-LCNet": lambda: hf.PPLCNetImageProcessor(resize_short=73, crop_size=64),
    "a wrapped timm model": lambda: hf.TimmWrapperImageProcessor(TIMM | {"crop_pct": 0.9}),
}


@pytest.fixture(scope="module")
def photos():
    whole = Image.fromarray(load_sample_image("china.jpg"))
    return [whole.crop(box) for box in ((0, 0, 640, 427), (0, 0, 301, 426), (5, 5, 56, 41))]


def settled(own, **options):
    return settle_input(SourceModel(None, own), None, InputOptions(**options))


def assert_same_input(own, theirs, photos):
    preparation, form = settled(own)
    for photo in photos:
        ours = form.from_pixels(prepare(photo, preparation)[None])[0]
        levels = np.abs(ours - np.asarray(theirs(photo))) / form.scale_and_shift()[0][:, None, None]
        assert levels.mean() < 0.3 and np.quantile(levels, 0.999) < 2.5


@pytest.mark.parametrize("name", PROCESSORS)
def test_hugging_face_processors(photos, name):
    processor = PROCESSORS[name]()
    theirs = lambda photo: processor(photo, return_tensors="pt")["pixel_values"][0]  # noqa: E731
    assert_same_input(processor_preprocessing(processor, 3), theirs, photos)


@pytest.mark.parametrize("mode", ["center", "squash"])
@pytest.mark.parametrize("share", [0.875, 1.0, 1.15])
def test_timms_crops(photos, mode, share):
    config = TIMM | {"crop_pct": share, "crop_mode": mode}
    assert_same_input(timm_preprocessing(config), timm.data.create_transform(**config), photos)


def test_torchvisions_presets(photos):
    models = torchvision.models
    own = from_torchvision(
        "squeezenet1_1", Checkpoint(models.squeezenet1_1().state_dict(), {})
    ).preprocessing
    assert_same_input(own, models.SqueezeNet1_1_Weights.DEFAULT.transforms(), photos)


def test_what_cannot_be_repeated_is_refused_until_an_option_settles_it():
    donut = hf.DonutImageProcessor(size={"height": 96, "width": 64}, do_align_long_axis=True)
    border = TIMM | {"crop_pct": 1.0, "crop_mode": "border"}
    for own in (processor_preprocessing(donut, 3), timm_preprocessing(border)):
        with pytest.raises(
            DemurError, match=r"nearest way is --resize \w+, but on an image of .* levels"
        ):
            settled(own)
        assert settled(own, resize="pad")[0].resize == "pad"
    gamma = OwnPreprocessing(lambda p: np.asarray(p).transpose(2, 0, 1) ** 0.5, 3, [], "bilinear")
    with pytest.raises(DemurError, match="more to colours"):
        settled(gamma)


def test_a_wrapped_timm_model_gives_its_own_logits(photos, tmp_path):
    card = TIMM | {"input_size": [3, 32, 32], "crop_pct": 0.875}
    config = hf.TimmWrapperConfig(architecture="test_resnet", pretrained_cfg=card, num_labels=3)
    network, processor = (
        hf.TimmWrapperForImageClassification(config).eval(),
        hf.TimmWrapperImageProcessor(card),
    )
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    preparation, _ = settled(processor_preprocessing(processor, 3))
    found = run_plainly(
        lowered(f"hf:{tmp_path}", photos[0]).model, prepare(photos[0], preparation)[None]
    )
    with torch.no_grad():
        expected = network(**processor(photos[0], return_tensors="pt")).logits
    assert found["logits"] == pytest.approx(expected.numpy(), abs=1e-4)
