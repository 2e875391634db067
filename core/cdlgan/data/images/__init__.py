"""From the bytes of a picture to a square of 8-bit pixels."""
