"""Respells text in the one form that the rules read: English labels, ASCII signs, no colours."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable

_IN_ENGLISH = {
    "password": [
        "密码",
        "密碼",
        "口令",
        "パスワード",
        "暗証番号",
        "비밀번호",
        "암호",
        "пароль",
        "пароля",
        "паролем",
        "hasło",
        "şifre",
        "lösenord",
        "contraseña",
        "jelszó",
        "κωδικός",
        "סיסמה",
        "पासवर्ड",
        "รหัสผ่าน",
        "رمز",
    ]
    + ["mật khẩu", "كلمة المرور", "كلمة السر"],
    "secret": ["密钥", "秘钥", "密鑰", "金鑰", "シークレット", "秘密鍵", "секрет"],
    "token": ["令牌", "トークン", "토큰", "токен"],
    "key": ["キー", "ключ", "schlüssel", "clé"],
}
_WORDS = {word: english for english, words in _IN_ENGLISH.items() for word in words}
_SIGNS = dict(
    zip(
        "：＝，；（）“”„«»「」『』‘’│┃║\xa0\u202f\u3000",
        ":=,;()" + '"' * 9 + "''|||   ",
        strict=True,
    )
)
_COLOUR = r"(?:\x1b|\\x1b|\\u001[bB]|\\033)\[[0-9;]{0,24}+[mK]"
_RESPELT = re.compile("|".join([_COLOUR, *_WORDS]), re.IGNORECASE)
_ANY_COLOUR = re.compile(_COLOUR)
_BEYOND_PUNCTUATION = re.compile("[\xc0-\u1fff\u3040-\ud7ff]")

Place = Callable[[int, int], tuple[int, int]]


def with_ascii_signs(text: str) -> str:
    """Every character keeps its offset."""
    for sign in filter(text.__contains__, _SIGNS):
        text = text.replace(sign, _SIGNS[sign])
    return text


def needs_respelling(text: str) -> bool:
    if "[" in text and ("\x1b" in text or "\\" in text) and _ANY_COLOUR.search(text):
        return True
    if text.isascii() or not _BEYOND_PUNCTUATION.search(text):
        return False
    return any(map(text.lower().__contains__, _WORDS))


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
