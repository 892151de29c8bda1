"""What a picture of the window does not show about how a page fits it."""

from collections.abc import Iterator

from playwright.sync_api import Page

_PHONE_WIDTH = 600  # Pixels. The widest window that is taken to stand for a phone.
_MEASURE = """() => [
  document.scrollingElement?.scrollWidth ?? 0,
  innerWidth,
  document.URL.startsWith('http') && document.contentType == 'text/html'
    && !document.querySelector('meta[name=viewport i]'),
]"""


def misfits(page: Page) -> Iterator[str]:
    """A page can make the measures anything."""
    match page.evaluate(_MEASURE):
        case [int(width), int(window), bool(lacks_viewport)]:
            if width > window:
                yield f"The page is {width} pixels wide, and overflows the window's {window}."
            if lacks_viewport and window <= _PHONE_WIDTH:
                yield "The page has no viewport <meta>, so a real phone would lay it out 980 pixels wide."
