"""What a value's own look says: a credential, a stand-in for one, or code."""

import re

MASK = "***"

_GENERATED = re.compile(r"(?=[^0-9]*+[0-9])(?=[^A-Za-z]*+[A-Za-z])[\w+/=%~.-]{8,}+\Z", re.ASCII)
_READABLE = re.compile(r"(?:(?:[A-Za-z]++|[0-9]++)(?:[_./-]|\Z))++\Z")
_PLACEHOLDER = re.compile(
    r"""(?i:null|none|nil|true|false|undefined|str|string!?|required|optional|hidden|redacted
        |\[(?:redacted|hidden|filtered)\]|\((?:sensitive|none|not\ set|known\ after)[^()]*+\))
    |\*++|\.{3}|…|\?|\#|%s|%\(\w++\)s|\$\d{1,3}|[:@][a-z_]++\d?|\$[A-Z_][A-Z_]++\d?|\$[a-z_]++
    |\$?\{\{?\ ?[A-Za-z_][\w.]*+(?:![rs])?\ ?\}\}?|\$\([a-z]++\ [^()]*+\)
    |(?:Bearer\ )?(?:<[A-Za-z_\ -]++>|\$\{?[A-Z_]++\}?)
    |[A-Z_]*_(?:KEY|TOKEN|SECRET|PASSWORD)|<[a-z]++:\w{12}>|[\^~]\d++\.\d++\.\d++""",
    re.VERBOSE,
)
# Words that mix letters with digits or signs, and are no password.
_ORDINARY = re.compile(
    r"""\w++://.*|(?:~|\.{1,2})?/[\w.@-]++/.*|/[a-z_.-]++|[A-Za-z]:\\.*|--?[a-z][a-z-]*+(?:=.*)?
    |[\w.+-]++@[\w-]++(?:\.[\w-]++)++|[\w.-]++:\d++(?::\d++)?|arn:.*
    |[\w./-]+\.(?:py|[jt]sx?|json|ya?ml|toml|txt|md|rst|pem|key|crt|html?|com|org|net|io|log|csv|so)
    |\d{4}-\d\d-\d\d.*|v?\d++(?:\.\d++)++.*|[\d.,]++[A-Za-z%/]{0,5}|0x[0-9a-fA-F]{1,16}
    |\d++-[a-z-]++|(?:[A-Za-z_.]++\d{0,3}|[a-z\d]*+_[\w.]++)[(\[].*
    |\$\d++::\w++|\\.*|\{.*\}|%\(.*|&\w++;?
    |[*@$#]++[A-Za-z_.-]++\**+|[a-z_.]++![rs]|\#[0-9a-fA-F]{6}|_*+(?:[a-z]++\d{0,3}+_|\d++_){2,}+[a-z]*+\d{0,3}+""",
    re.VERBOSE,
)
_TECHNICAL = re.compile(
    r"(?i:sha3?|md|aes|rsa|[hrep]s|ed|x|base|b|utf|u?int|float|oauth|pkcs|rfc|iso|ipv|https?|tlsv?"
    r"|sslv?|pbkdf|argon|secp|prime|chacha|poly|win|python|urllib|boto|cp|latin|fips|gpt|pep|socks"
    r"|amd|arm|aarch|krb|fido|curve|blake|sigv|ec|nistp)[_-]?\d{1,5}(?![\d])(?:[rkv]\d)?"
    r"|(?<![A-Za-z0-9])(?:[A-Za-z]\d|\d++[a-zA-Z]?)(?![A-Za-z0-9])|V\d(?![a-z\d])"
)
_MIXED = re.compile(r"[^\W\d_]\d|\d[^\W\d_]|[!@#$%^&*+~?]\w|\d[!@#$%^&*?]")
# As password managers make them: Maple-river-82.
_PASSPHRASE = re.compile(
    r"(?=.*?[A-Z][a-z]{3})(?=.*?\d)(?:(?:[A-Z]?[a-z]{3,}+|\d{2,6}+[a-z]?)(?:[_.-]|!?\Z)){3,}+\Z"
)
_LETTER = re.compile(r"[^\W\d_]")
_CASE_CHANGE = re.compile("[a-z][A-Z]")
_WORDS = re.compile("[A-Z]?[a-z]{3,}|[A-Z](?:[aeiou][a-z]|[a-z][aeiouy])|Api")
_SPACE = re.compile(r"\s")


def looks_generated(value: str) -> bool:
    """Whether a value under a suspect name is a credential, not `reports/2024.csv` or `PROJ-7`."""
    start = value[:256]
    return bool(_GENERATED.match(start)) and not _READABLE.match(start)


def is_placeholder(value: str) -> bool:
    """Whether `value` only stands where a secret would: `$1`, `${TOKEN}`, `<your key>`, `null`."""
    return len(value) <= 128 and bool(_PLACEHOLDER.fullmatch(value))


def looks_like_password(value: str) -> bool:
    """Whether `value` is one word, and no number, name, path, version or other everyday thing."""
    word = value[:128]
    if len(word) < 6 or (word.islower() and word.isalpha()):
        return False
    if _SPACE.search(word) or not _LETTER.search(word):
        return False
    if _ORDINARY.fullmatch(word) or is_placeholder(word):
        return False
    if _PASSPHRASE.match(word):
        return True
    if _MIXED.search(word):
        return bool(_MIXED.search(_TECHNICAL.sub("_", word)))
    # Letters alone: a name in camel case is made of words, and a random string is not.
    return (
        len(word) >= 10
        and len(_CASE_CHANGE.findall(word)) >= 3
        and sum(map(len, _WORDS.findall(word))) < 0.7 * len(word)
    )
