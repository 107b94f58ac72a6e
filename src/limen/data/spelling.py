"""One spelling for text that looks the same on a screen."""

import unicodedata

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\ufeff")) | dict.fromkeys(map(ord, "\xa0\u202f"), " ")
_FULL_WIDTH = {ord(c) + 0xFEE0: c for c in "0123456789.-"}
_PLAIN = _INVISIBLE | _FULL_WIDTH


def tidy_text(text: str) -> str:
    """Text without outer spaces, with plain spaces and digits, and with composed accents."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_PLAIN)
    return text.strip()


def tidy_texts(texts: list[str]) -> list[str]:
    """`tidy_text` of each, quickly."""
    return list(map(str.strip if "".join(texts).isascii() else tidy_text, texts))
