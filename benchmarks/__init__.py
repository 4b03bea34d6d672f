"""The measurements behind docs/results.md. README.md lists them."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
