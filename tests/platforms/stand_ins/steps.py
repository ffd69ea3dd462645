"""Runs in the GPU wheel's environment: steps.py GUARD OPTIONS STEP...

After loading, it takes each step, and writes the step's name to the log before it. A step is a
number of images, or that and ` on GPU N`, or `threads`. cpp/steps.cpp does the same.
"""

import ctypes
import json
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import demur


def note(line):
    with Path(os.environ["STAND_IN_LOG"]).open("a") as log:
        print(line, file=log)


@dataclass
class OnGpu:
    """An array whose DLPack says that it is on a GPU, whose memory is the host's here."""

    array: np.ndarray
    gpu: int

    @property
    def shape(self):
        return self.array.shape

    def __getitem__(self, rows):
        return OnGpu(self.array[rows], self.gpu)

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, *, stream=None):
        note(f"__dlpack__ stream={stream}")
        capsule, pointer = self.array.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        pointer.argtypes, pointer.restype = [ctypes.py_object, ctypes.c_char_p], ctypes.c_void_p
        device = (ctypes.c_int32 * 2).from_address(pointer(capsule, b"dltensor") + 8)
        device[:] = self.__dlpack_device__()
        return capsule


def take(guard, step):
    images = np.zeros((20, *guard.card.preparation.shape), np.uint8)
    if step == "threads":
        verdicts = []
        threads = [
            threading.Thread(target=verdicts.extend, args=[map(guard.predict, part)])
            for part in np.split(images, 4)
        ]
        for method in (threading.Thread.start, threading.Thread.join):
            [*map(method, threads)]
        return verdicts
    count, _, gpu = step.partition(" on GPU ")
    odd = {"floats": images.astype(np.float32), "halves": images[:, :14], "gaps": images[::2]}
    batch = odd[count] if count in odd else images[: int(count)]
    return guard.predict_batch(OnGpu(batch, int(gpu)) if gpu else batch)


def main(guard, steps):
    threading.main_thread().join()  # as a camera's thread goes on once the program has set it up
    for step in steps:
        note(f"step {step}")
        try:
            print(len(take(guard, step)))
        except demur.DemurError as error:
            print(error)
    note("step end")


loaded = demur.load(sys.argv[1], **{"self_test": False} | json.loads(sys.argv[2]))
print(loaded.provider)
threading.Thread(target=main, args=[loaded, sys.argv[3:]]).start()
