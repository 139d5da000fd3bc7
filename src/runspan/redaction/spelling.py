"""Respells text in the one form that the rules read: English labels, ASCII signs, no colours."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable

_IN_ENGLISH = {
    "password": "密码,密碼,口令,パスワード,暗証番号,비밀번호,암호,пароль,пароля,паролем,"
    "hasło,şifre,lösenord,contraseña,jelszó,κωδικός,mật khẩu,पासवर्ड,รหัสผ่าน,"
    "\u05e1\u05d9\u05e1\u05de\u05d4,\u0627\u0644\u0645\u0631\u0648\u0631",  # Hebrew, Arabic
    "secret": "密钥,秘钥,密鑰,金鑰,シークレット,秘密鍵,секрет",
    "token": "令牌,トークン,토큰,токен",
    "key": "キー,ключ,schlüssel,clé",
}
_WORDS = {word: english for english, words in _IN_ENGLISH.items() for word in words.split(",")}
_FULL_WIDTH = {chr(ord(sign) + 0xFEE0): sign for sign in ":=,;()"}
_SIGNS = {
    **_FULL_WIDTH,
    **dict.fromkeys("“”„«»「」『』", '"'),
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("│┃║", "|"),
    **dict.fromkeys("\xa0\u202f\u3000", " "),
}
_ASCII = bytes(range(128))
_COLOUR = r"(?:\x1b|\\x1b|\\u001[bB]|\\033)\[[0-9;]{0,24}+[mK]"
_RESPELT = re.compile("|".join([_COLOUR, *_WORDS]), re.IGNORECASE)
_ANY_COLOUR = re.compile(_COLOUR)
_BEYOND_PUNCTUATION = re.compile("[\xc0-\u1fff\u3040-\ud7ff]")

Place = Callable[[int, int], tuple[int, int]]


def beyond_ascii(text: str) -> str:
    """The other characters of `text`, which in English are few and so quick to search."""
    return text.encode(errors="replace").translate(None, _ASCII).decode()


def with_ascii_signs(text: str, others: str) -> str:
    """Every character keeps its offset. `others` is what `beyond_ascii` gave."""
    for sign in _SIGNS.keys() & others if len(others) < 64 else filter(others.__contains__, _SIGNS):
        text = text.replace(sign, _SIGNS[sign])
    return text


def needs_respelling(text: str, others: str) -> bool:
    if "[" in text and ("\x1b" in text or "\\" in text) and _ANY_COLOUR.search(text):
        return True
    return bool(_BEYOND_PUNCTUATION.search(others)) and any(map(text.lower().__contains__, _WORDS))


def respelt(text: str) -> tuple[str, Place]:
    """The new text, and a function from a range in it to that range in the old."""
    ends, shifts = [0], [0]

    def replace(match: re.Match[str]) -> str:
        english = _WORDS.get(match[0].lower(), "")
        if english:  # these scripts need no space between words
            is_closed = text[match.end() : match.end() + 1] in "\"':=,|"
            english = f"_{english}" if is_closed else f"_{english} "
        ends.append(match.start() - shifts[-1] + len(english))
        shifts.append(match.end() - ends[-1])
        return english

    def place(start: int, end: int) -> tuple[int, int]:
        first, last = bisect_right(ends, start) - 1, max(bisect_left(ends, end) - 1, 0)
        return start + shifts[first], end + shifts[last]

    return _RESPELT.sub(replace, text), place
