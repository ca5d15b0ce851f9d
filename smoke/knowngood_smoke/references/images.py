"""A known picture, and a PNG of it made without an image library."""

import struct
import zlib

HEIGHT, WIDTH = 16, 24
# Smooth enough to survive JPEG, and different in each of red, green and blue.
PIXELS = [[[40 + 6 * x, 200 - 8 * y, 20 + 2 * x + 3 * y] for x in range(WIDTH)] for y in range(HEIGHT)]
JPEG_TOLERANCE = 0.06


def png() -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + bytes(value for pixel in row for value in pixel) for row in PIXELS)
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")
    )
