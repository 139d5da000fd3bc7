"""What the name of a key, header or parameter says about its value."""

import re
from enum import Enum
from functools import lru_cache

from runspan.redaction.looks import is_placeholder, looks_generated, looks_like_password
from runspan.redaction.spelling import respelt


class Label(Enum):
    SECRET = "secret"
    LIKELY = "likely"
    """Secret if the value could be a password: `TOKEN_GITHUB`, but not `TOKEN_LIMIT`."""
    SUSPECT = "suspect"
    """Secret only if the value looks generated: `key` names cache entries as well as API keys."""
    IDENTIFIER = "identifier"
    """Expected to look random, so the rule for unlabelled tokens does not apply."""
    PLAIN = "plain"


_FOREIGN = "kennwort|wachtwoord|contrasena|senha|salasana|adgangskode|katasandi|motdepasse"
_IN_A_NAME = r"(?<=[a-z_-]{0})|(?=[_-]|[,;\t]\S| ?\|)"
# These may name a secret in a sentence or above a column. Some are everyday words by themselves.
SPOKEN_NEEDLES = {
    "pass": re.compile(f"pass(?:(?=w|phrase|code|ord|e\\b)|{_IN_A_NAME.format('pass')})"),
    "key": re.compile(
        f"key(?:(?<=api key)|(?<=(?:access|secret|rivate) key)|{_IN_A_NAME.format('key')})"
    ),
    "token": re.compile("token(?!iz|s )"),
    "cred": re.compile("cred(?=s|ential)"),
    **{needle: re.compile(needle) for needle in ("secret", "pw", "kennw", "woord", "senha")},
}
WRITTEN_NEEDLES = (
    *("auth", "cookie", "sig", "sess", "jwt", "bearer", "code", "cvv", "cvc", "otp", "connection"),
    *("mnemonic", "phrase", "_pat", "pin", "contrasena", "salasana", "skode", "sandi", "clave"),
)
# Every built-in secret or suspect name holds one of these, so text without them needs no parsing.
NEEDLES = (*SPOKEN_NEEDLES, *WRITTEN_NEEDLES)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PASSWORD = f"passw(?:or[dt]|r?d)(?!less)|passord|passphrase|passcode|{_FOREIGN}"
_STRONG = (
    f"{_PASSWORD}|secret(?!ar|ion|s?manager)|authorization|cookie(?!cutter)|connectionstring"
    "|(?:seed|recovery)phrase|(?:api|access|private|secret)key(?!word|board)"
)
_SECRET_ANYWHERE = re.compile(f"{_STRONG}|credential|mnemonic$")
_ENDS_IN_A_SECRET = re.compile(f"(?:{_SECRET_ANYWHERE.pattern})(?:s|string|json|data)?$")
_HOLDS_PASSWORD = re.compile(_PASSWORD)
_SECRET_ENDING = re.compile(
    "(?:signing|encryption|master|license|subscription|account|app|application|auth|client"
    "|consumer|ssh|admin|functions|shared|hmac)key$"
)
_OWNED_PASS = (
    "(?:db|pg|sql|user|smtp|mail|admin|root|redis|ftp|proxy|ssh|key|store|require|ldap|bind|vpn"
    "|wifi|new|old)(?:pass|pwd?)$"
)
_ENDS_IN_OWNED_PASS = re.compile(_OWNED_PASS)
_OF_A_PASSWORD = re.compile(f"{_PASSWORD}|pass$|pwd?$|secret$|phrase$")
_SURE_ENDING = re.compile(
    f"(?:{_STRONG}|{_OWNED_PASS}|pwd|(?:access|refresh|auth|api|bearer|session|security)token)$"
)
_SECRET_LAST_WORD = re.compile("pwd?|auth|bearer|jwt|cv[vc]|otp|creds|j?sessionid|phpsessid")
_LIKELY_WORD = re.compile(
    "[a-z]*token|(?!by|com|sur|over|under|tres)[a-z]*pass|[a-z]*pwd?|pat|creds?|clave|passe"
)
_SUSPECT_LAST_WORDS = frozenset({"sig", "signature", "session"})
_HARMLESS_TOKEN = re.compile(
    "(?:page|next|continuation|pagination|sync|eos|bos|pad|unk|sep|cls|mask|stop|per|first|last"
    "|max|min|input|output|prompt|completion|total|unexpected)token$"
)
_HARMLESS_KEY = re.compile(
    "(?:public|primary|foreign|sort|partition|cache|idempotency|object|routing|issue|project)key$"
)
# A last word that makes the value a fact about a secret, not the secret.
_ABOUT_A_SECRET = re.compile(
    "count|length|len|types?|names?|url|uri|path|file|dir|policy|expires|expiry|at|enabled|required"
    "|endpoint|method|env|arn|status|error|tokens|ms|seconds|days|duration|time|timeout|ttl|age|size"
    "|limit|version|provider|source|scheme|mode|format|field|label|prompt|class|host|port|domain"
    "|region|result|reason|strength|attempts|algorithm|exception|helper|manager|usage|date|index"
)
# A last word that leaves the value what the words before it say: `token_value`, `TOKEN_PROD`.
_QUALIFIERS = frozenset({"value", "str", "header", "raw", "prod", "production", "staging", "dev"})
_SOURCE_FILES = (".py", ".js", ".ts", ".tsx", ".go", ".rs", ".rb", ".java", ".md")
_IDENTIFIER_LAST_WORD = re.compile(
    "ids?|[ug]uid|model|sha|hash(?:es)?|digest|checksum|md|etag|commit|rev|revision|fingerprint|cursor"
    "|traceparent|integrity|oid|nonce|h"
)
_NAME = re.compile(r"[#/]?[^\W\d][\w./:-]*+(?: [\w()]++){0,2}")
_ABSOLUTE_PATH = re.compile(r"""["']?(?:/|[A-Za-z]:[\\/])""")


def _words_of(name: str) -> list[str]:
    words = [word.lower() for word in _WORD.findall(name if name.isascii() else respelt(name)[0])]
    return words[:-1] if len(words) > 1 and words[-1] in _QUALIFIERS else words


@lru_cache(maxsize=4096)
def label_of(name: str) -> Label:
    words = _words_of(name)
    if not words or name.endswith(_SOURCE_FILES):  # as grep and compilers print them
        return Label.PLAIN
    last, joined = words[-1], "".join(words)
    if joined.endswith(("accesstokens", "refreshtokens", "apitokens", "authtokens")):
        return Label.SECRET
    if _ABOUT_A_SECRET.fullmatch(last):
        return Label.PLAIN
    if _SECRET_ANYWHERE.search(joined):
        is_meant = _ENDS_IN_A_SECRET.search(joined) or _HOLDS_PASSWORD.search(joined)
        return Label.SECRET if is_meant and last not in ("id", "ids") else Label.LIKELY
    if _SECRET_LAST_WORD.fullmatch(last) or _SECRET_ENDING.search(joined):
        return Label.SECRET
    if name.endswith("_PASS") or _ENDS_IN_OWNED_PASS.search(joined):
        return Label.SECRET
    if last.endswith("token"):
        return Label.IDENTIFIER if _HARMLESS_TOKEN.search(joined) else Label.SECRET
    if _IDENTIFIER_LAST_WORD.fullmatch(last) or _HARMLESS_KEY.search(joined):
        return Label.IDENTIFIER
    if last == "pin" or joined.endswith("pincode") or any(map(_LIKELY_WORD.fullmatch, words)):
        return Label.LIKELY
    is_key = "key" in words or "auth" in words or (last.endswith("key") and name.isupper())
    return Label.SUSPECT if is_key or last in _SUSPECT_LAST_WORDS else Label.PLAIN


@lru_cache(maxsize=4096)
def names_a_password(name: str) -> bool:
    """People choose these, so one may be any word or several. A token is never just a word."""
    return bool(_OF_A_PASSWORD.search("".join(_words_of(name))))


@lru_cache(maxsize=4096)
def is_unmistakable(name: str) -> bool:
    """Whether a name can mean nothing but a credential, as `auth` and `token` can."""
    joined = "".join(_words_of(name))
    return bool(_SURE_ENDING.search(joined) or _SECRET_ENDING.search(joined))


def is_name(text: object) -> bool:
    """Whether a value could itself name something: a column, a setting, a field of a form."""
    return type(text) is str and len(text) <= 64 and bool(_NAME.fullmatch(text))


def is_secret(label: Label, name: str, value: str) -> bool:
    """Whether text under a name with this label is a credential."""
    if label is Label.SECRET:
        return not is_working_directory(name, value)
    if label is Label.LIKELY:
        is_pin = value.isdigit() and 4 <= len(value) <= 8 and "pin" in _words_of(name)
        return is_pin or looks_like_password(value.removeprefix("Bearer "))
    return label is Label.SUSPECT and looks_generated(value)


def is_surely_secret(label: Label, name: str, value: str) -> bool:
    """The same, where a value that is changed in error would break someone's dashboard."""
    if not value or is_placeholder(value) or not is_secret(label, name, value):
        return False
    if label is Label.SUSPECT:
        return len(value) >= 16 and name.isupper() and looks_like_password(value)
    if label is Label.LIKELY and name.lower().endswith(("id", "ids")):
        return False
    if is_unmistakable(name) and not name.lower().endswith("secret"):
        return True
    return looks_like_password(value)


def is_working_directory(name: str, value: object) -> bool:
    """`PWD` is a folder to a shell, and the password to ODBC."""
    is_pwd = name in ("PWD", "OLDPWD", "pwd")
    return is_pwd and isinstance(value, str) and bool(_ABSOLUTE_PATH.match(value))
