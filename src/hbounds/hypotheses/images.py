"""How a row of features folds into an image. It works on arrays and tensors alike."""

from typing import Any, NamedTuple


class ImageShape(NamedTuple):
    channels: int
    height: int
    width: int
    interleaved: bool = False  # a row lists each pixel's channels together

    def unflatten(self, rows: Any) -> Any:
        """[n, d] -> [n, channels, height, width]."""
        if not self.interleaved:
            return rows.reshape(-1, *self[:3])
        return (
            rows.reshape(-1, self.height, self.width, self.channels).swapaxes(1, 3).swapaxes(2, 3)
        )

    def flatten(self, images: Any) -> Any:
        if self.interleaved:
            images = images.swapaxes(2, 3).swapaxes(1, 3)
        return images.reshape(len(images), -1)
