"""One run as a single HTML file: the same page, with its code and its data inside."""

import base64
import hashlib
import re
from collections.abc import Iterator

import orjson

from runspan.devtools.tree import TraceRun
from runspan.devtools.web.files import content_policy, static_files
from runspan.devtools.web.run_view import run_view
from runspan.devtools.web.step_detail import step_detail

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)
_STYLESHEET = re.compile(r'<link rel="stylesheet" href="(\w+\.css)">\n')
_ENTRY = '<script type="module" src="main.js"></script>'


def run_page(run: TraceRun) -> Iterator[bytes]:
    """A whole HTML document that fetches nothing, piece by piece."""
    files = static_files()
    style = "".join(files[name] for name in _STYLESHEET.findall(files["index.html"]))
    script = _joined_modules("main.js", set())
    policy = content_policy(scripts=_digest(script), styles=_digest(style), connections="'none'")
    before, _, after = _STYLESHEET.sub("", files["index.html"]).partition(_ENTRY)
    yield (
        f'{before}<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<style>{style}</style>\n<script type="application/json" id="exported-run">'
    ).encode()
    # With no "<" in it, no text can close the element or open a comment.
    yield from (piece.replace(b"<", b"\\u003c") for piece in _data(run))
    yield f'</script>\n<script type="module">{script}</script>{after}'.encode()


def _data(run: TraceRun) -> Iterator[bytes]:
    yield b'{"run":'
    yield orjson.dumps(run_view(run))
    separator = b',"details":{'
    for node in run.nodes:
        yield separator + orjson.dumps({node.span.span_id: step_detail(node.span)})[1:-1]
        separator = b","
    yield b"}}"


def _joined_modules(name: str, seen: set[str]) -> str:
    """The module after all that it imports. They share one scope, so no two may share a name."""
    if name in seen:
        return ""
    seen.add(name)
    code = static_files()[name]
    imported = [_joined_modules(each, seen) for each in _IMPORT.findall(code)]
    return "".join(imported) + _IMPORT.sub("", code)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
