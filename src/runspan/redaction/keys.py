"""What the name of a key, header or parameter says about its value."""

import re
from enum import Enum
from functools import lru_cache


class Label(Enum):
    SECRET = "secret"
    SUSPECT = "suspect"
    """Secret only if the value looks generated: `key` names cache entries as well as API keys."""
    IDENTIFIER = "identifier"
    """Expected to look random, so the rule for unlabelled tokens does not apply."""
    PLAIN = "plain"


# Every built-in secret or suspect name holds one of these, so text without them needs no parsing.
NEEDLES = (
    *("key", "token", "secret", "pass", "pw", "auth", "cred", "cookie"),
    *("sig", "sess", "jwt", "bearer", "code", "cvv", "otp", "connection"),
    *("mnemonic", "phrase"),
)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_ANYWHERE = re.compile(
    "password|passwd|passphrase|passcode|secret(?!ar|ion)|credential|authorization|cookie(?!cutter)"
    "|connectionstring|mnemonic$|(?:seed|recovery)phrase|(?:api|access|private)key(?!word|board)"
)
_SECRET_ENDING = re.compile(
    "(?:signing|encryption|master|license|subscription|account|app|application|auth|client"
    "|consumer|ssh|admin|functions|shared|hmac)key$"
)
_SECRET_LAST_WORD = re.compile("pwd?|auth|bearer|jwt|cvv|otp|creds|j?sessionid|phpsessid")
_SUSPECT_LAST_WORDS = frozenset({"key", "sig", "signature", "session", "pass"})
_OWNERS_OF_A_PASS = frozenset({"db", "user", "smtp", "mail", "admin", "redis", "ftp", "proxy"})
_HARMLESS_TOKEN = re.compile(
    "(?:page|next|continuation|pagination|sync|eos|bos|pad|unk|sep|cls|mask|stop|per|first|last"
    "|max|min|input|output|prompt|completion|total|unexpected)token$"
)
_HARMLESS_KEY = re.compile(
    "(?:public|primary|foreign|sort|partition|cache|idempotency|object|routing|issue|project)key$"
)
# A last word that makes the value a fact about a secret, not the secret.
_ABOUT_A_SECRET = re.compile(
    "count|length|len|type|name|url|uri|path|file|dir|policy|expires|expiry|at|enabled|required"
    "|endpoint|method|env|arn|status|error|tokens"
)
# A last word that leaves the value what the words before it say: `token_value`, `TOKEN_PROD`.
_QUALIFIERS = frozenset({"value", "str", "header", "raw", "prod", "production", "staging", "dev"})
_SOURCE_FILES = (".py", ".js", ".ts", ".tsx", ".go", ".rs", ".rb", ".java", ".md")
_IDENTIFIER_LAST_WORD = re.compile(
    "ids?|[ug]uid|model|sha|hash(?:es)?|digest|checksum|md|etag|commit|rev|revision|fingerprint|cursor"
    "|traceparent|integrity|oid|nonce|h"
)


@lru_cache(maxsize=4096)
def label_of(name: str) -> Label:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or name.endswith(_SOURCE_FILES):  # as grep and compilers print them
        return Label.PLAIN
    if len(words) > 1 and words[-1] in _QUALIFIERS:
        words.pop()
    last, joined = words[-1], "".join(words)
    if joined.endswith(("accesstokens", "refreshtokens", "apitokens", "authtokens")):
        return Label.SECRET
    if _ABOUT_A_SECRET.fullmatch(last):
        return Label.PLAIN
    if _SECRET_LAST_WORD.fullmatch(last) or _SECRET_ANYWHERE.search(joined):
        return Label.SECRET
    if _SECRET_ENDING.search(joined):
        return Label.SECRET
    if name.endswith("_PASS") or (last == "pass" and not _OWNERS_OF_A_PASS.isdisjoint(words)):
        return Label.SECRET
    if last.endswith("token"):
        return Label.IDENTIFIER if _HARMLESS_TOKEN.search(joined) else Label.SECRET
    if _IDENTIFIER_LAST_WORD.fullmatch(last) or _HARMLESS_KEY.search(joined):
        return Label.IDENTIFIER
    return Label.SUSPECT if last in _SUSPECT_LAST_WORDS else Label.PLAIN


_ABSOLUTE_PATH = re.compile(r"""["']?(?:/|[A-Za-z]:[\\/])""")


def is_working_directory(name: str, value: object) -> bool:
    """`PWD` is a folder to a shell, and the password to ODBC."""
    return name == "PWD" and isinstance(value, str) and bool(_ABSOLUTE_PATH.match(value))


_GENERATED = re.compile(r"(?=[^0-9]*+[0-9])(?=[^A-Za-z]*+[A-Za-z])[\w+/=%~.-]{8,}+\Z", re.ASCII)
_READABLE = re.compile(r"(?:(?:[A-Za-z]++|[0-9]++)(?:[_./-]|\Z))++\Z")


def looks_generated(value: str) -> bool:
    """Whether a value under a suspect name is a credential, not `reports/2024.csv` or `PROJ-7`."""
    start = value[:256]
    return bool(_GENERATED.match(start)) and not _READABLE.match(start)
