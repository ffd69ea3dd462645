"""`linear`, beside OpenCV and torch."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import demur
from demur.images.preparing import Preparation, prepare
from tests.helpers import write_video

SIDES = st.tuples(st.integers(1, 90), st.integers(1, 90))
STRETCHED = Preparation(24, 31, 3, "stretch", "linear", staged=True, direct=True)


def noise(*shape):
    """Black and white at random, where any error in a weight shows most."""
    return np.random.default_rng(0).choice(np.array([0, 255, 90], np.uint8), shape)


def apart(first, second):
    return np.abs(first.astype(float) - second.reshape(first.shape)).max()


@pytest.mark.workstation
@given(source=SIDES | st.just((1080, 1920)), size=SIDES, channels=st.sampled_from([1, 3]))
def test_it_is_within_a_level_of_opencv(source, size, channels):
    import cv2

    image, form = noise(*source, channels), Preparation(*size, channels, "stretch", "linear")
    if image.shape[0] in (1, 3, 4):
        image = np.r_[image, image, image, image, image]  # or it may pass for channels first
    expected = cv2.resize(image, size[::-1], interpolation=cv2.INTER_LINEAR)
    assert apart(prepare(image, form), expected) <= 1
    assert apart(prepare(image[..., ::-1], form, bgr=True), expected) <= 1


@pytest.mark.workstation
@pytest.mark.parametrize("shape", [(300, 450), (450, 300), (12, 18), (18, 12)])
@pytest.mark.parametrize("resize", ["crop", "pad"])
def test_it_cuts_and_pads_what_torch_resized(shape, resize):
    import torch

    image, cover = noise(*shape, 3), (36, 36) if resize == "crop" else None
    form = Preparation(30, 30, 3, resize, "linear", cover, staged=True, direct=True)
    scale = 36 / min(shape) if resize == "crop" else 30 / max(shape)
    scaled = [round(side * scale) for side in shape]
    planes = torch.tensor(image).permute(2, 0, 1)[None].double()
    whole = torch.nn.functional.interpolate(planes, scaled, mode="bilinear")[0].permute(1, 2, 0)
    framed = np.pad(whole.numpy(), [(30, 30), (30, 30), (0, 0)])
    top, left = (30 + (side - 30) // 2 for side in scaled)
    assert apart(prepare(image, form), framed[top : top + 30, left : left + 30]) < 1


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("codec", "pixels"), [("libx264", "yuv420p"), ("ffv1", "bgr0")])
def test_a_videos_frame_gives_the_same_as_its_pixels(tmp_path, codec, pixels, channels):
    form = replace(STRETCHED, channels=channels)
    [frame] = demur.read_video(
        write_video(tmp_path / "a.mkv", [noise(720, 1280, 3)], codec, pixels)
    )
    unconverted = prepare(frame, form)
    assert (unconverted == prepare(frame.pixels, form)).all()
    frame.pixels[:] = 7
    assert (prepare(frame, form) == 7).all()


@pytest.mark.workstation
def test_the_option_reaches_the_guard(cli, files, digits, tmp_path):
    skips = [f"--skip={name}" for name in ("corrupted", "ood", "adversarial")]
    words = files / "net.onnx", files / "small.npz", "-o", tmp_path / "cal", "--detector=msp"
    assert cli("calibrate", *words, *skips, "--interpolation", "linear").exit_code == 0
    cli("export", tmp_path / "cal", "-o", tmp_path / "g.onnx")
    image = noise(84, 84)
    # A third of the size falls on every third pixel.
    assert (demur.load(tmp_path / "g.onnx").prepare(image)[..., 0] == image[1::3, 1::3]).all()
