import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from demur_calibrate.families.attacks.table import ATTACKS
from demur_calibrate.families.corruptions import CORRUPTIONS, corrupt
from demur_calibrate.families.family import unskipped
from demur_calibrate.families.synthetic_ood import OOD_RECIPES, synthetic_ood

FORMS = [("L", (28, 28)), ("RGB", (32, 32)), ("RGB", (131, 60))]


def picture(mode, size, name="china.jpg"):
    pixels = np.asarray(Image.fromarray(load_sample_image(name)).convert(mode).resize(size))
    return pixels.reshape(size[1], size[0], -1)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corruptions_grow_with_severity_at_any_size(name):
    for image in (picture(*form) for form in FORMS):
        damage = []
        for severity in (1, 3, 5):
            copies = np.stack(
                [corrupt(image, name, severity, np.random.default_rng(s)) for s in (0, 0, 1, 2)]
            )
            assert copies.shape[1:] == image.shape and copies.dtype == np.uint8
            assert (copies[0] == copies[1]).all()
            damage.append(np.abs(copies - image.astype(float)).mean())
        assert 0 < damage[0] < damage[1] < damage[2]


@pytest.mark.parametrize("name", OOD_RECIPES)
def test_stand_ins_keep_the_form_and_little_else(name):
    for form in FORMS:
        image = picture(*form)
        made = synthetic_ood(image, picture(*form, "flower.jpg"), name, np.random.default_rng(0))
        assert made.shape == image.shape and made.dtype == np.uint8
        assert np.abs(made - image.astype(float)).mean() > 10


def test_skip_takes_a_family_a_group_or_a_kind():
    everything = unskipped([], ATTACKS)
    assert len(everything & set(CORRUPTIONS)) == 18
    assert everything - unskipped(["motion_blur"], ATTACKS) == {"motion-blur"}
    noises = {"gaussian-noise", "shot-noise", "impulse-noise"}
    assert everything - unskipped(["noise"], ATTACKS) == noises
    assert everything - unskipped(["adversarial"], ATTACKS) == set(ATTACKS)
