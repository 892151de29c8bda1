import base64
import io
import random
import struct
import zlib

from PIL import Image

from tests.supervisor.agent.tools.using import read, results


def shown(result):
    image = Image.open(io.BytesIO(base64.b64decode(result["image"]["base64"])))
    assert image.get_format_mimetype() == result["image"]["mediaType"]
    return image


def test_an_image_is_told_by_its_content(anywhere):
    kinds = ("png", "jpeg", "gif", "webp")
    for kind in kinds:
        Image.new("RGB", (40, 30), "red").save(anywhere.project / f"{kind}.txt", kind)
    anywhere.write("words.png", "GIF89a is a format\n")
    *images, words = results(anywhere, [*(read(f"{kind}.txt") for kind in kinds), read("words.png")])
    for result in images:
        assert result["output"] == "An image of 40 by 30 pixels, shown at that size."
        assert shown(result).convert("RGB").getpixel((20, 15))[0] > 250
    assert words["output"] == "1\tGIF89a is a format"


def test_an_image_is_made_fit_for_every_service(place):
    project, turned = place.project, Image.Exif()
    turned[0x0112] = 6
    photo = Image.new("RGB", (6000, 3000), "blue")
    photo.paste("red", (0, 0, 3000, 3000))
    photo.save(project / "photo", "jpeg", exif=turned)
    Image.frombytes("RGBA", (1500, 1500), random.Random(1).randbytes(9_000_000)).save(project / "noise", "png")
    Image.new("P", (1, 9000)).save(project / "thread", "png")
    Image.new("I;16", (8, 8), 0x8000).save(project / "deep", "png")
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(project / "print", "jpeg")
    first, second = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    first.save(project / "film", "gif", save_all=True, append_images=[second])
    names = ("photo", "noise", "thread", "deep", "print", "film")
    photo, noise, thread, deep, printed, film = results(place, [*map(read, names)])
    assert photo["output"] == "An image of 3000 by 6000 pixels, shown at 1000 by 2000."
    assert shown(photo).getpixel((900, 100))[0] > 250  # The left half is now on top.
    assert not shown(photo).getexif()
    assert len(noise["image"]["base64"]) <= 2_000_000
    assert shown(thread).size == (1, 2000)
    assert shown(deep).convert("L").getpixel((0, 0)) == 128
    assert shown(printed).mode == "RGB"
    assert "first frame" in film["output"]
    assert shown(film).convert("RGB").getpixel((0, 0)) == (255, 0, 0)


def test_a_broken_or_vast_image_costs_one_step(place):
    whole = io.BytesIO()
    Image.frombytes("L", (200, 200), random.Random(1).randbytes(40_000)).save(whole, "png")
    png = whole.getvalue()
    files = {"cut": png[:20_000], "header": png[:12], "webp": b"RIFF\0\0\0\0WEBPxxxx"}
    for side in (9000, 90_000):
        header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
        files[str(side)] = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    for name, content in files.items():
        (place.project / name).write_bytes(content)
    for name, result in zip(files, results(place, [*map(read, files)]), strict=True):
        assert (result["status"], result.get("image")) == ("error", None)
        assert ("over 64 million pixels" if name.isdigit() else "the image is broken") in result["output"]
