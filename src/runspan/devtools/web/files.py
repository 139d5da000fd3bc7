"""The page's own files, and the policy that they run under."""

from functools import cache
from importlib.resources import files

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


@cache
def static_files() -> dict[str, str]:
    folder = files("runspan.devtools.web") / "static"
    ours = [file for file in folder.iterdir() if file.name.rpartition(".")[2] in MEDIA_TYPES]
    return {file.name: file.read_text(encoding="utf-8") for file in ours}


def content_policy(*, scripts: str, styles: str, connections: str) -> str:
    """Nothing loads but what is named, and the browser refuses to parse any string as markup."""
    return (
        f"default-src 'none'; script-src {scripts}; style-src {styles}; connect-src {connections}; "
        "img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    )
