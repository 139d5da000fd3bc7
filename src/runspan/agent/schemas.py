"""A function as a model sees it: a name, a description and a JSON Schema of its parameters."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from runspan.recording.tools import layers_of, mark_of, name_of

_TOOL_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_SECTION = re.compile(r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Yields):$|:param )", re.M)
_OTHER_SECTION = re.compile(r"^(?!Arg|Parameters|Keyword)\w[\w ]*:$(?:\n(?: .*)?$)*", re.M)
# `city (str): text` in Google's style or `:param str city: text` in Sphinx's, and deeper lines.
_PARAMETER = re.compile(
    r"^(?=( +|:param ))(?P<indent> *)(?::param (?:\S+ )?)?(?P<name>\w+)(?: \(.*?\))?:"
    r"(?P<text>.*(?:\n(?P=indent) +\S.*)*)",
    re.M,
)


class InvalidArguments(Exception):
    """Worded for the model, so that it can try again."""


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"a tool is a function, not {type(function).__name__}")
        self.function = function
        self.name = name_of(function)
        if not _TOOL_NAME.fullmatch(self.name):
            raise ValueError(
                f"a model cannot call a tool named {self.name!r}: use at most 64 letters, digits, "
                '_ and -, as in tool(function, name="search")'
            )
        self.requires_confirmation = bool(mark_of(function, "requires_confirmation"))
        summary, described = _read_docstring(inspect.getdoc(layers_of(function)[-1]) or "")
        try:
            schema = self._read_signature(described)
        except (NameError, PydanticUserError) as error:
            reason = str(error).partition("\n")[0].partition(". ")[0]
            raise TypeError(f"tool {self.name!r} has no JSON schema: {reason}") from error
        del schema["title"]
        description = mark_of(function, "tool_description") or summary
        self.definition = {
            "type": "function",
            "function": {"name": self.name, "description": description, "parameters": schema},
        }

    def _read_signature(self, described: dict[str, str]) -> dict[str, Any]:
        parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        # What a partial has fixed, such as a user's id, is not the model's to see or to change.
        partials = [layer for layer in layers_of(self.function) if isinstance(layer, partial)]
        self._fixed = {name for each in partials for name in each.keywords}
        # Aliased, since a parameter may have a name that pydantic reserves.
        self._parameters = {
            f"field_{index}": each
            for index, each in enumerate(parameters)
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            and each.name not in self._fixed
        }
        fields: dict[str, Any] = {
            key: _field(each, described.get(each.name)) for key, each in self._parameters.items()
        }
        takes_more = any(each.kind is each.VAR_KEYWORD for each in parameters)
        config = ConfigDict(extra="allow" if takes_more else "forbid")
        self._model = create_model(self.name, __config__=config, **fields)
        return self._model.model_json_schema(schema_generator=_Untitled)  # type: ignore[no-any-return]

    def bind(self, arguments: dict[str, Any]) -> Callable[[], Any]:
        """The call, with `arguments` checked and converted to the annotated types."""
        try:
            checked = self._model.model_validate(arguments)
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
            raise InvalidArguments("; ".join(problems)) from None
        positional, named = [], dict(checked.model_extra or {})
        if fixed := named.keys() & self._fixed:
            raise InvalidArguments(f"{', '.join(sorted(fixed))}: Extra inputs are not permitted")
        for key, parameter in self._parameters.items():
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(getattr(checked, key))
            # The function's own default would be the `Field(...)`, not the value in it.
            elif parameter.name in arguments or isinstance(parameter.default, FieldInfo):
                named[parameter.name] = getattr(checked, key)
        return partial(self.function, *positional, **named)


def _field(parameter: inspect.Parameter, description: str | None) -> tuple[Any, Any]:
    kind = Any if parameter.annotation is parameter.empty else parameter.annotation
    notes = [note for note in getattr(kind, "__metadata__", ()) if isinstance(note, str)]
    options: dict[str, Any] = {"alias": parameter.name}
    if description := next(iter(notes), description):
        options["description"] = description
    default = ... if parameter.default is parameter.empty else parameter.default
    return Annotated[kind, Field(**options)], default


def _read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    section = _SECTION.search(docstring)
    start = section.start() if section else len(docstring)
    described = {
        found["name"]: " ".join(found["text"].split())
        for found in _PARAMETER.finditer(_OTHER_SECTION.sub("", docstring[start:]))
    }
    return docstring[:start].strip(), described
