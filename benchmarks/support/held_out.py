"""The images that calibration never sees: clean, out of distribution, corrupted and attacked."""

import numpy as np
from imagecorruptions import get_corruption_names

from benchmarks.support.cache import Arrays, Cache
from benchmarks.support.spoiling import attacked_copies, corrupted_copies
from benchmarks.support.subjects import Subject, unlabelled


def held_out_sets(subject: Subject, cache: Cache, part: str = "test") -> dict[str, Arrays]:
    """`images` and `labels` (-1 for none) of each set, whether or not they fool the network."""
    rows = subject.parts[part]
    clean = subject.labelled_images(rows.labelled)

    def corrupted(names: str) -> Arrays:
        """imagecorruptions gives colour images, so a grey one goes there and back."""
        is_grey = clean["images"].shape[3] == 1
        sources = clean | {"images": clean["images"].repeat(3, 3)} if is_grey else clean
        made = cache(corrupted_copies, sources, subject.corrupted, get_corruption_names(names))
        if is_grey:
            made["images"] = made["images"].mean(3, keepdims=True).round().astype(np.uint8)
        return made

    sets = {"clean": clean, "ood": subject.ood_images(rows.ood), "corrupted": corrupted("common")}
    attacks = ["fgsm", "pgd", "bim-a"]
    if subject.svhn:
        attacks += ["bim-b", "pgd-l2", "deepfool", "targeted-mim"]
        digits = np.load(subject.svhn)["images"]
        sets["other-corruptions"] = corrupted("validation")
        sets["svhn"] = unlabelled(digits[:900] if part == "dev" else digits[900:])
    for attack in attacks:
        settings = subject.attacked, subject.rough_gradients, subject.attack_strength
        sets[attack] = cache(attacked_copies, subject.model, clean, attack, *settings)
    return sets
