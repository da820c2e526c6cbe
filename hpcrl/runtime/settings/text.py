"""Reading the text files that people write, however their editor saved them."""

import json
import re
from pathlib import Path

from hpcrl.runtime.errors import UsageError, file_error

# Programs that declare the first write the second, which has more characters.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "big5": "cp950", "shift_jis": "cp932", "euc-kr": "cp949"}


def read_text(path: Path, *, limit: int, declaration: bytes = b"") -> str:
    """Return the file's text with plain newlines. Takes UTF-8, UTF-16, UTF-32 and Windows-1252.

    `declaration` is a pattern for the place where the format names any other encoding.
    """
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise file_error(f"read {path}", error) from error
    if len(data) > limit:
        raise UsageError(f"{path} is larger than the limit of {limit:,} bytes. Is it the right file?")
    text = _decode(data, declaration)
    if text is None or "\0" in text:
        raise UsageError(f"{path} is not a text file, or has a rare encoding. If so, save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")


def _decode(data: bytes, declaration: bytes) -> str | None:
    encodings: list[str] = [json.detect_encoding(data)]  # By a byte order mark, or by where the zeros are.
    if encodings[0].startswith("utf-8"):
        declared = re.findall(declaration, data)[:1] if declaration else []
        names = [name.decode().lower() for name in declared]
        encodings = ["utf-8", *(_SUPERSETS.get(name, name) for name in names), "cp1252"]
    for encoding in encodings:
        try:
            return data.decode(encoding)
        except (UnicodeError, LookupError):
            continue
    return None
