"""The pipeline from a photo to a name. Every export has a copy of it, as `labtui_pipeline`.

Its modules import only each other (relatively), numpy, Pillow, onnxruntime and the standard
library, and pillow-heif where it is installed.
"""

import os

# Otherwise importing onnxruntime starts a thread that uploads usage events and a device identifier.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
