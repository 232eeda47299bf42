"""Images in a form and size that vision models accept."""

import io
from typing import BinaryIO

from dsray.agent.tools.tool import Image, Output, ToolError

FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")  # not all that Pillow knows: some start other programs
_LONGEST_SIDE = 1568
_MOST_PIXELS = 64_000_000


def encode_image(file: BinaryIO, name: str) -> Output:
    import PIL.Image
    import PIL.ImageOps

    try:
        with PIL.Image.open(file, formats=FORMATS) as opened:
            (width, height), kind = opened.size, "JPEG" if opened.format in ("JPEG", "MPO") else "PNG"
            if width * height > _MOST_PIXELS:
                raise ToolError(f"{name} has {width} x {height} pixels, which is too many. Shrink it with code.")
            shown = PIL.ImageOps.exif_transpose(opened)
    except PIL.UnidentifiedImageError:
        raise ToolError(f"{name} is not an image in {', '.join(FORMATS)}. Read it as text, or with code.") from None
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise ToolError(f"{name} can't be shown: {error}") from None
    if shown.mode.startswith(("I", "F")):  # over 8 bits would be clipped to white
        shown = shown.convert("F")
        low, high = (float(str(end)) for end in shown.getextrema())
        shown = shown.point(lambda value: (value - low) * (255 / (high - low or 1)))
    shown = shown.convert("RGBA" if shown.has_transparency_data else "RGB")
    shown.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    shown.save(content := io.BytesIO(), kind)
    return Output(f"{name}: {width} x {height} pixels.", (Image(f"image/{kind.lower()}", content.getvalue()),))
