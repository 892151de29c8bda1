"""Passing on a picture that a jail made. The supervisor never decodes one."""

from binascii import b2a_base64

from moh.supervisor.conversations.events import Image
from moh.worker.protocol.steps import Picture


def image_of(picture: Picture) -> Image:
    return Image(picture.media_type, b2a_base64(picture.content, newline=False).decode())


def caption(picture: Picture) -> str:
    size, shown = (f"{width} by {height}" for width, height in (picture.size, picture.shown_size))
    what = "The first frame of an animation" if picture.is_animated else "An image"
    return f"{what} of {size} pixels, shown at {'that size' if shown == size else shown}."
