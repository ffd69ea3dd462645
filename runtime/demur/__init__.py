"""Run a guard: an image classifier fused with a detector of inputs not to trust it on.

>>> guard = demur.load("guard.onnx")
>>> verdict = guard.predict("photo.jpg")
"""

import os

from demur.errors import DemurError, ImageError
from demur.field.monitor import Alarm
from demur.guard import Guard
from demur.images.video import read_video
from demur.jobs.retune import retune
from demur.jobs.verify import verify
from demur.loading import load
from demur.verdict import Verdict
from demur.version import __version__

# ONNX Runtime reads this once, when it is imported; none of the modules above imports it yet.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Alarm",
    "DemurError",
    "Guard",
    "ImageError",
    "Verdict",
    "__version__",
    "load",
    "read_video",
    "retune",
    "verify",
]
