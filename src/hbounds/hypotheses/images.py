"""How a row of features folds into an image. It works on arrays and tensors alike."""

from typing import Any, NamedTuple


class ImageShape(NamedTuple):
    """A row lists one channel after another; or, if `interleaved`, one pixel after another."""

    channels: int
    height: int
    width: int
    interleaved: bool = False

    def unflatten(self, rows: Any) -> Any:
        """[n, d] -> [n, channels, height, width]."""
        if not self.interleaved:
            return rows.reshape(-1, self.channels, self.height, self.width)
        channels_last = rows.reshape(-1, self.height, self.width, self.channels)
        return channels_last.swapaxes(1, 3).swapaxes(2, 3)

    def flatten(self, images: Any) -> Any:
        """[n, channels, height, width] -> [n, d]."""
        if self.interleaved:
            images = images.swapaxes(2, 3).swapaxes(1, 3)
        return images.reshape(len(images), -1)
