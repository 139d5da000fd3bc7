"""One run as a single HTML file: the same page, with its code and its data inside."""

import base64
import hashlib
import re

import orjson

from runspan.devtools.tree import TraceRun
from runspan.devtools.web.files import content_policy, static_files
from runspan.devtools.web.run_view import run_view
from runspan.devtools.web.step_detail import step_detail

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+\.js)";\n', re.MULTILINE)
_STYLESHEET = re.compile(r'<link rel="stylesheet" href="(\w+\.css)">\n')
_ENTRY = '<script type="module" src="main.js"></script>'


def run_page(run: TraceRun) -> str:
    """A whole HTML document that fetches nothing. Write it as UTF-8."""
    files = static_files()
    details = {node.span.span_id: step_detail(node.span) for node in run.nodes}
    # With no "<" in it, no text can close the element or open a comment.
    data = orjson.dumps({"run": run_view(run), "details": details}).decode().replace("<", "\\u003c")
    style = "".join(files[name] for name in _STYLESHEET.findall(files["index.html"]))
    script = _joined_modules("main.js", set())
    policy = content_policy(scripts=_digest(script), styles=_digest(style), connections="'none'")
    return _STYLESHEET.sub("", files["index.html"]).replace(
        _ENTRY,
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f"<style>{style}</style>\n"
        f'<script type="application/json" id="exported-run">{data}</script>\n'
        f'<script type="module">{script}</script>',
    )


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
