import itertools

import numpy as np
import pytest
from sklearn.datasets import load_sample_image
from torch import nn

import demur
from demur.promises.threshold import ALWAYS_REJECTED
from demur_calibrate.detectors.dead_frames import DeadFrameRule
from demur_calibrate.detectors.examples import Training
from demur_calibrate.detectors.table import fit_msp
from demur_calibrate.tensor_names import FRAME
from demur_export import export
from tests.helpers import run_plainly
from tests.workstation import lowered, save_onnx

RNG = np.random.default_rng(0)


def noise(level, deviation, shape=(28, 28, 1)):
    return RNG.normal(level, deviation, shape).round().clip(0, 255).astype(np.uint8)


def rule_for(good, folder):
    """Whether each image is dead, by a rule fitted on these."""
    shape = good.shape[1:]
    network = nn.Sequential(
        nn.Conv2d(shape[2], 2, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 2)
    )
    graph = lowered(save_onnx(network, folder / "m.onnx", (2, shape[2], *shape[:2])), good[0])
    rule = DeadFrameRule.sparing(run_plainly(graph.model, good)[FRAME], 0.05)
    model = fit_msp(Training(None, graph.widths, [], dead_rule=rule)).model
    return lambda images: (
        run_plainly(model, run_plainly(graph.model, np.stack(images)))["score"]
        > ALWAYS_REJECTED / 2
    )


def crops(count, shape):
    photo = load_sample_image("flower.jpg")[100:330, 200:440]
    corners = RNG.integers(0, np.subtract(photo.shape[:2], shape), (count, 2))
    return np.stack([photo[y : y + shape[0], x : x + shape[1]] for y, x in corners])


@pytest.mark.parametrize("input_type", ["uint8", "float"])
def test_a_default_guard_rejects_dead_frames(calibration, digits, tmp_path, input_type):
    # The laxest promise that there is: the detector itself accepts nearly anything.
    guard = demur.load(export(calibration, tmp_path / "g.onnx", max_error=0.5, input=input_type))
    images = digits["fresh"][0][:200]
    frames = [np.full((28, 28), level, np.uint8) for level in range(256)]
    frames += [
        noise(level, deviation) for level in (0, 20, 128, 255) for deviation in (1, 3, 10, 60)
    ]
    frames += [noise(level, 20, (240, 320, 3)) for level in (0, 128)]
    for level in (0, 128):
        frames += [np.r_[image[:14], np.full((14, 28, 1), level, np.uint8)] for image in images]
    assert {(v.rejected, v.reason) for v in guard.predict_batch(frames)} == {(True, "corrupted")}
    assert np.mean([verdict.rejected for verdict in guard.predict_batch(images)]) <= 0.01


@pytest.mark.parametrize("shape", [(32, 32), (60, 131), (224, 224)])
def test_colours_noise_and_stopped_transfers_are_dead(shape, tmp_path):
    is_dead, fresh = rule_for(crops(100, shape), tmp_path), crops(40, shape)
    colours = RNG.integers(0, 256, (30, 3))
    assert is_dead([np.full((*shape, 3), colour, np.uint8) for colour in colours]).all()
    sorts = itertools.product((0, 20, 128, 255), (0.3, 1, 10, 60))
    assert is_dead([noise(*sort, (*shape, 3)) for sort in sorts]).all()
    for share, fill in itertools.product((0.5, 0.8), (0, 128, (0, 135, 0))):
        stopped = fresh.copy()
        stopped[:, -round(share * shape[0]) :] = fill
        assert is_dead(stopped).all()


@pytest.mark.parametrize("size", [32, 224])
def test_ordinary_pictures_are_not_dead(size, tmp_path):
    is_dead, fresh = rule_for(crops(100, (size, size)), tmp_path), crops(50, (size, size))

    def painted(colour, rows=slice(None), columns=slice(None)):
        result = fresh.astype(float)
        result[:, rows, columns] = colour
        return result

    quarter, third = size // 4, size // 3
    looks = {
        "as they are": fresh,
        "sky": painted(255, slice(quarter)),
        "half sky": painted(255, slice(2 * quarter)),
        "plain floor": painted(200, slice(-quarter, None)),
        "wall": painted(RNG.normal(180, 1, (2 * quarter, size, 3)), slice(-2 * quarter, None)),
        "letterbox": painted(0, np.r_[:third, -third:0]),
        "pillarbox": painted(0, columns=np.r_[:third, -third:0]),
        "night": fresh / 10,
        "noise": fresh + RNG.normal(0, 8, fresh.shape),
    }
    for name, images in looks.items():
        assert is_dead(images.round().clip(0, 255).astype(np.uint8)).mean() <= 0.02, name


@pytest.mark.parametrize("grain", [1, 2, 4])
def test_fine_textures_pass_where_the_data_holds_them(grain, tmp_path):
    def cloth(count):
        cells = (noise(120, 30, (64 // grain, 64 // grain, 3)) for _ in range(count))
        return np.stack([one.repeat(grain, 0).repeat(grain, 1) for one in cells])

    is_dead = rule_for(cloth(100), tmp_path)
    assert not is_dead(cloth(100)).any()
    assert is_dead([np.full((64, 64, 3), 120, np.uint8), noise(10, 3, (64, 64, 3))]).all()


def test_an_empty_belt_passes_at_its_own_brightness_only(tmp_path):
    def belt(count, level=90, deviation=1.2):
        return [noise(level + RNG.uniform(-5, 5), deviation, (32, 32, 3)) for _ in range(count)]

    is_dead = rule_for(np.r_[crops(300, (32, 32)), belt(100)], tmp_path)
    assert not is_dead(belt(200)).any()
    assert is_dead([*belt(20, 10), *belt(20, 200, 5), *belt(20, 90, 0)]).all()


def test_one_dead_frame_in_the_data_excuses_none(tmp_path):
    black = np.zeros((1, 32, 32, 3), np.uint8)
    assert rule_for(np.r_[crops(300, (32, 32)), black], tmp_path)(black).all()


def test_the_rule_can_be_skipped(quick_guard):
    guard = quick_guard(detector="msp", skip=["dead-frames", "corrupted", "ood", "adversarial"])
    assert guard.predict(np.zeros((28, 28), np.uint8)).score < 100


def test_among_few_images_one_plain_one_is_no_stray(tmp_path):
    belts = [noise(90, 2, (32, 32, 3)) for _ in range(30)]
    assert not rule_for(np.r_[crops(30, (32, 32)), belts[:1]], tmp_path)(belts).any()
