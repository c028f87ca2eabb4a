"""Names photos with the `face_recognition` package, for `benchmarks.deployment`.

It runs in an environment of its own. The arguments are one photo of each known person. For each
path on stdin, it prints the CPU seconds from the file to the name.
"""

import sys
import time
from typing import Any

import face_recognition


def encode_subject(path: str) -> list[Any]:
    """Encode only the largest face, as labtui names only one. All else is the default."""
    image = face_recognition.load_image_file(path)
    boxes = sorted(face_recognition.face_locations(image), key=lambda box: box[0] - box[2])
    return face_recognition.face_encodings(image, boxes[:1])


def main() -> None:
    known_encodings = [encoding for path in sys.argv[1:] for encoding in encode_subject(path)]
    for line in sys.stdin:
        start_time = time.process_time()
        for encoding in encode_subject(line.rstrip("\n")):
            face_recognition.face_distance(known_encodings, encoding).argmin()
        print(time.process_time() - start_time, flush=True)


if __name__ == "__main__":
    main()
