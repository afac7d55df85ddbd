"""The options that every command has for its data folder."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from offline.data.options import DataOptions


def _option(kind: Any, text: str, metavar: str | None = None) -> Any:
    return Annotated[kind | None, typer.Option(help=text, metavar=metavar, show_default=False)]


_SKIP = "Leave out unlabelled rows, and recordings that are absent or don't fit."
_OPTIONS = {
    "table": _option(Path, "The table of labels, if the folder has several.", "FILE"),
    "audio": _option(Path, "The folder of recordings, if they are elsewhere.", "DIR"),
    "label_column": _option(str, "The column that holds the labels.", "NAME"),
    "labels_from": _option(Literal["folders", "files"], "Which of the two name the classes."),
    "label_map": _option(Path, "A table of two columns that maps many labels to one.", "FILE"),
    "validation": _option(Path, "A folder or table of recordings to validate on.", "PATH"),
    "skip_missing": Annotated[bool, typer.Option("--skip-missing", help=_SKIP)],
}


def with_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's `data_options: DataOptions` parameter by one option per field."""

    @wraps(command)
    def wrapper(*arguments: Any, **keywords: Any) -> None:
        values = {name: keywords.pop(name) for name in _OPTIONS if name in keywords}
        command(*arguments, **keywords, data_options=DataOptions.checked(values))

    own = inspect.signature(command, eval_str=True).parameters
    parameters = [parameter for name, parameter in own.items() if name != "data_options"]
    parameters += [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=DataOptions.model_fields[name].default,
            annotation=annotation,
        )
        for name, annotation in _OPTIONS.items()
    ]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
