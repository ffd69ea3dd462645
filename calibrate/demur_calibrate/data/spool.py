"""Decode videos once, in order, so that their frames can then be read in any order."""

import tempfile
from dataclasses import replace

import numpy as np

from demur.data.image_set import ImageSet
from demur.errors import ImageError
from demur.images.preparing import Pixels, Preparation, prepare
from demur_calibrate.progress import progress_bar


def spooled(images: ImageSet, preparation: Preparation, progress: bool) -> ImageSet:
    """The frames wait at the classifier's size, in a nameless temporary file."""
    if not images.has_video:
        return images
    problems = {}
    with tempfile.TemporaryFile() as file, progress_bar("Decoding", len(images), progress) as bar:
        for row in range(len(images)):
            try:
                file.write(prepare(images.read(row), preparation).tobytes())
            except ImageError as error:
                problems[row] = str(error)
                file.write(np.zeros(preparation.shape, np.uint8).tobytes())
            bar.update()
        file.flush()
        frames = np.memmap(file, np.uint8, "r", shape=(len(images), *preparation.shape))

    def read(row: int) -> Pixels:
        if row in problems:
            raise ImageError(problems[row])
        return np.array(frames[row])

    return replace(images, read=read, has_video=False)
