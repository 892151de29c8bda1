"""Making an image fit for every model service. Its bytes may be hostile, so only a jail decodes them."""

import io
import warnings
from typing import Any, BinaryIO, Literal

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from moh.worker.protocol.steps import Picture
from moh.worker.steps.failure import StepFailure

MAX_PIXELS = 64_000_000  # A small file can declare far more, and take all the memory when it is decoded.
MAX_SIDE = 2000  # Anthropic's limit for a request with over twenty images.
MAX_BYTES = 1_500_000  # Services take 3.75 MB, but every image is sent again in each request of at most 32 MB.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_SIDEWAYS = (5, 6, 7, 8)  # The EXIF orientations that swap width and height.

_MediaType = Literal["image/png", "image/jpeg"]

Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", module="PIL")  # They would show in the next command's output.
warnings.simplefilter("error", Image.DecompressionBombWarning)


class _TooLarge(Exception):
    pass


class _Bounded(io.BytesIO):
    def write(self, data: Any, /) -> int:
        size = super().write(data)
        if self.tell() > MAX_BYTES:
            raise _TooLarge
        return size


def fitted(file: BinaryIO) -> Picture:
    """Upright, within the limits, and without the camera's notes. Of an animation, the first frame."""
    try:
        return _fitted(Image.open(file, formats=_FORMATS))
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        limit = f"{MAX_PIXELS // 1_000_000} million pixels"
        raise StepFailure(f"the image has over {limit}. Make a smaller copy with a command") from None
    except UnidentifiedImageError:
        raise StepFailure("the image is broken: its header cannot be read") from None
    except Exception as error:  # Its decoders' errors share no narrower class.
        raise StepFailure(f"the image is broken: {str(error)[:200]}") from None


def _fitted(image: Image.Image) -> Picture:
    is_photo = image.format in ("JPEG", "MPO")
    is_animated = not is_photo and getattr(image, "is_animated", False)
    size = image.size
    if image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS:
        size = image.height, image.width
    image = _in_full_colour(image)
    image.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
    ImageOps.exif_transpose(image, in_place=True)
    image.info.clear()
    media_type: _MediaType = "image/jpeg" if is_photo else "image/png"
    while not (content := _encoded(image, media_type)):
        if media_type == "image/jpeg":
            side = max(image.size) * 3 // 4
            image.thumbnail((side, side), Image.Resampling.LANCZOS)
        media_type = "image/jpeg"
    return Picture(media_type, content, size, image.size, is_animated)


def _in_full_colour(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Greys of 16 bits, which `convert` would clip to white.
        image = image.point(lambda grey: grey / 256)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _encoded(image: Image.Image, media_type: _MediaType) -> bytes | None:
    """None as soon as it is too large."""
    encoded = _Bounded()
    try:
        if media_type == "image/png":
            image.save(encoded, "PNG")
        else:
            paper = Image.new("RGB", image.size, "white")
            paper.paste(image, mask=image if image.mode == "RGBA" else None)
            paper.save(encoded, "JPEG", quality=85)
    except _TooLarge:
        return None
    return encoded.getvalue()
