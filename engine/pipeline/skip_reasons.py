"""The reasons for which an image yields no crop. Prepared data stores them, so never reword one."""

# Decoding an image and detecting its face.
READ_ERROR_REASON = "cannot be read: {cause}"
EMPTY_FILE_REASON = "empty file"
UNKNOWN_FORMAT_REASON = "not a readable image"
TOO_MANY_PIXELS_REASON = "more than {max_megapixels} megapixels, the limit"
FLOAT_PIXELS_REASON = "its pixels are floating-point, so white is unknown"
NO_FACE_REASON = "no face found"
TRANSIENT_REASON_PREFIX = "was not available"
"""Starts the reason for an I/O or memory error. The next preparation retries such an image."""

# Reading a depth file.
NO_DEPTH_FILE_REASON = "no depth file (.depth.png or .depth.npy) beside it"
DEPTH_READ_ERROR_REASON = "its depth file cannot be read"
DEPTH_FORMAT_REASON = "its depth file is not one channel of numbers"
DEPTH_ASPECT_RATIO_REASON = "its depth file has other proportions"
NO_DEPTH_ON_FACE_REASON = "its depth file has no values on the face"
