"""Finds secrets by their own shape: well-known key formats, and long random tokens."""

import re
import string
from collections import deque
from collections.abc import Iterator

from runspan.redaction.hits import Hit
from runspan.redaction.keys import Label, label_of

# Distinctive enough to count even when glued to other text.
_UNMISTAKABLE = (
    r"eyJ[\w-]{8,160}+(?:\.[\w-]*+){1,4}+",  # JWT and JWE
    r"eyJ(?:hbGci|0eXAi|raWQi)[\w-]*+",  # a JWT whose first dot lies past the scanned window
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{12,}+",  # AWS
    r"(?:ABSK|bedrock-api-key-)[A-Za-z0-9+/=]{20,}+",
    r"AIza[\w-]{20,}+|ya29\.[\w.-]{20,}+|GOCSPX-[\w-]{16,}+",  # Google
    r"gh[pousr]_[A-Za-z0-9]{16,}+|github_pat_\w{20,}+",
    r"gl(?:pat|ptt|rt|dt|cbt|oas)-[\w.-]{16,}+",  # GitLab
    r"xox[abeoprs][-.][\w.-]{10,}+|xapp-\d-[\w-]{10,}+",  # Slack
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{10,}+|whsec_[A-Za-z0-9+/=]{16,}+",  # Stripe
    r"AGE-SECRET-KEY-1[A-Z0-9]{20,}+|pypi-Ag[\w-]{20,}+|dckr_pat_[\w-]{16,}+|ATATT3[\w=-]{20,}+",
)
_PREFIXED = (
    r"(?:hf|npm|gsk|r8|pcsk|fw|sbp|shp(?:at|ss|ca|pa)|do[opr]_v1|lin_api|ntn|secret|rubygems"
    r"|sntry[su]|glsa|glc|pscale_(?:tkn|pw|oauth)|lsv2_(?:pt|sk)|sb_secret|nfp|figd|sk|re_\w{8})"
    r"_(?=[\w-]{0,24}?[A-Za-z0-9]{20})[\w+/=-]{20,}+",
    r"(?:xai|pplx|nvapi|tvly|csk|PMAK|NRAK|xkeysib|sq0(?:atp|csp))"
    r"-(?=[\w-]{0,48}?[A-Za-z0-9]{16})[\w-]{20,}+",
    r"SG\.[\w-]{16,}+\.[\w-]{16,}+",  # SendGrid
    r"hv[sbr]\.[\w-]{20,}+|dp\.(?:pt|st|sa|ct)\.[\w.-]{20,}+",  # Vault, Doppler
    r"(?:dapi|SK|key-)[0-9a-f]{32}(?![0-9a-f])",  # Databricks, Twilio, Mailgun
    r"[0-9a-f]{32}-us\d{1,2}\b",  # Mailchimp
    r"(?:bot)?\d{8,10}:AA[\w-]{30,}+",  # Telegram
    r"[MNO][\w-]{23,27}+\.[\w-]{6}\.[\w-]{27,}+",  # Discord
    r"[\w~.-]{3}\dQ~[\w~.-]{31,}+",  # Microsoft Entra
    r"1//0[\w-]{30,}+",  # Google refresh token
)
# An escape such as \n or %20 ends in a letter or digit, yet separates words.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_KNOWN_FORMAT = re.compile(
    "|".join(_UNMISTAKABLE) + f"|{_WORD_START}(?:{'|'.join(_PREFIXED)})", re.ASCII
)
# Providers quote a wrong key with stars in its middle.
_SK_KEY = re.compile(r"sk-[\w*-]{6,}+", re.ASCII)
_SK_WORDS = re.compile(r"sk-(?:[a-z]{1,15}+(?:[_-]|\Z))++\Z")
_SK_CODE = re.compile(r"sk-(?:(?:[a-z]{1,15}+|\d{1,6}+)(?:[_-]|\Z)){2,}+\Z")
_AT_WORD_START = re.compile(_WORD_START)
_ENDS_IN_SK = ("ta", "di", "ri", "de", "fla", "ma", "kio", "da")
_RANDOM_STRETCH = re.compile(r"[A-Za-z0-9]{16}")

_TOKEN_CHARACTERS = (string.ascii_letters + string.digits + "_-+/=.~:").encode()
_SHAPES = bytes(ord("x") if byte in _TOKEN_CHARACTERS else ord(" ") for byte in range(256))
SHORTEST_KEY = 16
_LONG_WORD = "x" * SHORTEST_KEY

_CANDIDATE = re.compile(r"[A-Za-z0-9_+/-]{32,}+={0,2}+")
_OBJECT_ID = re.compile(
    r"(?:chatcmpl|cmpl|call|toolu|tooluse|srvtoolu|msg|resp|req|rs|fc|run|thread|asst|file|batch"
    r"|gen|trace|span|cs|pi|sha\d+)[_-]"
    r"|AAAA[BCE]|_Z[A-Z]"  # SSH public keys and C++ symbols
)
_ID_INSIDE = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<=[/_-])[0-9a-f]{16,}+(?![a-z])", re.IGNORECASE
)
_HEX = re.compile(r"[0-9a-fA-F]++\Z")
_NAME_BEFORE = re.compile(r"""([A-Za-z][\w-]*+)[\\"' :=#]{1,8}+\Z""")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_SEGMENT = re.compile(r"[A-Za-z0-9]+")
_GIT_COMMIT_LENGTH = 40
_READABLE_FOLDERS = re.compile(r"[a-z]{0,24}+/(?:(?:[A-Z]?[a-z_-]{1,24}+\d?|\d{1,8}+)/)*+")
_READABLE_END = re.compile(r"(?:/[a-z_-]{3,24}+){1,4}+/?\Z|/\Z")

own_ids: deque[str] = deque(maxlen=1024)
"""The ids of the latest runs, which look just like tokens."""


def sk_keys(text: str, *, only_sure: bool) -> Iterator[Hit]:
    for match in _SK_KEY.finditer(text):
        start = match.start()
        if _AT_WORD_START.match(text, start):
            # Words and numbers may be a product's code, or a key that someone chose.
            if not _SK_WORDS.match(match[0]) and not (only_sure and _SK_CODE.match(match[0])):
                yield Hit(*match.span())
        elif (inner := match[0].find("-sk-") + 1 or match[0].find("_sk-") + 1) > 0:
            yield Hit(start + inner, match.end())
        elif not text.endswith(_ENDS_IN_SK, 0, start) and _RANDOM_STRETCH.search(match[0]):
            yield Hit(*match.span())


def by_shape(text: str, *, unlabelled: bool) -> list[Hit]:
    """Keys in ASCII `text`. Prose has few words long enough, and only those meet a regex."""
    hits = []
    shapes = text.encode().translate(_SHAPES).decode()
    start = shapes.find(_LONG_WORD)
    while start >= 0:
        end = shapes.find(" ", start)
        end = len(text) if end < 0 else end
        hits += [Hit(*match.span()) for match in _KNOWN_FORMAT.finditer(text, start, end)]
        if unlabelled:
            for match in _CANDIDATE.finditer(text, start, end):
                if _is_random(match[0][:256]) and not _is_id(text, match):
                    hits += _without_its_path(text, match)
        start = shapes.find(_LONG_WORD, end)
    return hits


def _without_its_path(text: str, token: re.Match[str]) -> list[Hit]:
    """Base64 holds slashes, so a token in a link is first found with the path around it."""
    start, end = token.span()
    folders = _READABLE_FOLDERS.match(text, start, end)
    if folders and (text.endswith((".", ":"), 0, start) or len(folders[0]) > 4):
        start = folders.end()
        if rest := _READABLE_END.search(text, max(start, end - 100), end):
            end = rest.start()
    # A guess is not remembered: the same text may be an id, and is kept where its name says so.
    return [Hit(start, end, echoes=False)] if start < end else []


def is_named_as_id(text: str, start: int) -> bool:
    name = _NAME_BEFORE.search(text, max(0, start - 40), start)
    return name is not None and (
        label_of(name[1]) is Label.IDENTIFIER or name[1].lower() in ("run", "trace")
    )


def _is_id(text: str, token: re.Match[str]) -> bool:
    if len(token[0]) == 32 and token[0] in own_ids:
        return True
    if _HEX.match(token[0]) and text.startswith(("  ", " *", "."), token.end()):
        return (
            text[token.end() + 1 : token.end() + 3].strip().strip("./*") != ""
        )  # sha256sum, x.png
    return is_named_as_id(text, token.start())


def _is_random(token: str) -> bool:
    if len(set(token)) < 8 or token.isdigit() or _OBJECT_ID.match(token):
        return False
    if _HEX.match(token):
        return len(token) != _GIT_COMMIT_LENGTH
    segments = _SEGMENT.findall(_ID_INSIDE.sub("", token))
    characters = "".join(segments)
    if len(characters) < 26 or max(map(len, segments)) < 10:
        return False
    # Names change between digits, lower and upper case seldom, and two in five letters are vowels.
    changes = (sum(len(_PIECE.findall(part)) for part in segments) - len(segments)) / len(
        characters
    )
    letters = [letter for letter in characters.lower() if letter.isalpha()]
    vowels = sum(letter in "aeiou" for letter in letters) / max(len(letters), 1)
    if len(segments) == 1 and (characters.islower() or characters.isupper()):
        return changes >= 0.1 or vowels < 0.3
    return changes >= 0.3 or (vowels < 0.27 and (changes >= 0.15 or len(segments) == 1))
