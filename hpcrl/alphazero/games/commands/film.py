"""A game as pictures of its text, since that is all that every game can show."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from hpcrl.rl.evaluation.gif import MAX_FRAMES, Video

FONT_SIZE, MARGIN = 28, 20


def text_video(texts: Sequence[str]) -> Video:
    texts = texts[: MAX_FRAMES + 1]
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSansMono.ttf"), FONT_SIZE)
    ruler = ImageDraw.Draw(Image.new("RGB", (1, 1)))
    corners = [ruler.multiline_textbbox((MARGIN, MARGIN), text, font)[2:] for text in texts]
    width, height = (int(side) + MARGIN for side in np.max(corners, axis=0))

    def frame(text: str) -> np.ndarray:
        image = Image.new("RGB", (width, height), "white")
        ImageDraw.Draw(image).multiline_text((MARGIN, MARGIN), text, "black", font)
        return np.asarray(image)

    return Video(map(frame, texts), fps=2)
