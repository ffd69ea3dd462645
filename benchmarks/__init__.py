"""The scripts behind every figure in docs/. From the checkout: python -m benchmarks.NAME"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
