"""Finds the secrets that programs take by short options, in a command line or its list of words."""

import re
from collections.abc import Iterator

from runspan.redaction.hits import Hit
from runspan.redaction.looks import is_placeholder

_GAP = r"""(?:\\?["'],[ ]?\\?["']|[ =]\\?["']?)"""
_USER = r"""[^\s:%"']{0,128}+[:%]"""
_OPTIONS = {
    "mysql mariadb": r"""-p["']?(?!,)""",
    "sshpass login mongo bcp": rf"-p{_GAP}?",
    "sqlcmd ipmitool mosquitto_ zip": rf"-P{_GAP}?",
    "redis-cli valkey-cli": rf"-a{_GAP}",
    "ldap": rf"-w{_GAP}",
    "curl smbclient": rf"(?:-[uU]{_GAP}?|--(?:proxy-)?user{_GAP}){_USER}",
    "http": rf"(?:-a|--auth){_GAP}{_USER}",
    "curl": rf"(?:-b|--cookie){_GAP}[\w.-]{{1,64}}+=",
    "openssl": rf"(?:-k{_GAP}|-pass(?:in|out)?{_GAP}pass:)",
    "ssh-keygen": rf"-[NP]{_GAP}",
    "keytool": rf"-\w{{0,8}}pass{_GAP}",
}
_RULES = [
    (re.compile(programs.replace(" ", "|")), re.compile(rf"""(?<=[ "']){option}"""))
    for programs, option in _OPTIONS.items()
]
_OPTION = re.compile(r"""-(?<=[ "']-)(?:[pPaUuwbkN]|-(?:user|proxy|auth|cookie)|\w{0,8}pass)""")
_IN_QUOTES = re.compile(r"""[^"'\n]*+(?<!\\)|[^"'\n\\]*+""")
_BARE = re.compile(r"""[^\s"']*+""")
_REACH = 256


def in_commands(text: str) -> Iterator[Hit]:
    passed = 0
    for option in _OPTION.finditer(text):
        if (at := option.start()) < passed:
            continue
        least = max(0, at - _REACH)
        command = max(least, *(text.rfind(end, least, at) for end in ("|", ";", "&&")))
        command += text[command:at].replace("\\\n", "  ").rfind("\n") + 1
        for program, pattern in _RULES:
            if (found := pattern.match(text, at)) and program.search(text, command, at):
                is_quoted = text[at - 1] in "\"'" or "'" in found[0] or '"' in found[0]
                value = (_IN_QUOTES if is_quoted else _BARE).match(text, found.end())
                if value and value[0] and value[0][0] != "-" and not is_placeholder(value[0]):
                    passed = value.end()
                    yield Hit(*value.span())
                    break
