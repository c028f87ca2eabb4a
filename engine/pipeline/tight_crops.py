"""The framing of a set whose images are already cropped to the face, with no room for a margin."""

import math
from dataclasses import dataclass, replace
from typing import Self

from PIL import Image

from .crop_region import CropRegion
from .face_detection import DetectedFace

# A face that is smaller than this, relative to the set's faces, is cropped to match them.
_MIN_RELATIVE_FACE_SIZE = 0.7
# In an image of the set's size, a small detection is more often an eye or a mouth than a face.
_MIN_SMALL_FACE_SCORE = 0.99
_SIZE_TOLERANCE = 1.25


@dataclass(frozen=True)
class TightCrops:
    margin: float
    """The side of an image's central square, divided by the side of its face box."""
    offset: float
    """How far the face's centre is below the image's centre, as a fraction of that square."""
    image_side: int
    """The longer side of the set's images, in pixels."""

    @classmethod
    def from_face(cls, image: Image.Image, face: DetectedFace) -> Self:
        """Return the framing of the one `image`."""
        square = CropRegion.from_image_centre(image)
        centre_offset = complex(face.region.x - square.x, face.region.y - square.y)
        offset = (centre_offset / 1j**face.quarter_turns).imag / square.side
        return cls(square.side / face.region.side, offset, max(image.size))

    def is_cropped(self, image: Image.Image, face: DetectedFace | None) -> bool:
        """Return whether `image`, whose subject is `face`, is a crop like those of the set."""
        has_set_size = max(image.size) <= _SIZE_TOLERANCE * self.image_side
        if face is None or (has_set_size and face.score < _MIN_SMALL_FACE_SCORE):
            return has_set_size
        return self.margin / self.from_face(image, face).margin >= _MIN_RELATIVE_FACE_SIZE

    def shift_region(self, face_region: CropRegion) -> CropRegion:
        """Return `face_region`, moved to the centre of a crop that is framed like the set's."""
        distance = self.offset * self.margin * face_region.side
        return replace(
            face_region,
            x=face_region.x + distance * math.sin(face_region.angle),
            y=face_region.y - distance * math.cos(face_region.angle),
        )
