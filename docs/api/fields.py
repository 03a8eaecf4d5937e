"""A Griffe extension: the help of each setting's flag is its argument's description too."""

import dataclasses
import runpy
from typing import Any

import griffe


class FieldHelp(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.module.path != "sild.settings" or cls.docstring is None:
            return
        module = runpy.run_path(str(cls.filepath))
        lines = []
        for field in dataclasses.fields(module[cls.name]):
            lines.append(f"    {field.name}: {field.metadata['help']}")
            cls.attributes[field.name].value = repr(field.default)
        arguments = "\n".join(["Args:", *lines, "", "Examples:"])
        cls.docstring.value = cls.docstring.value.replace("Examples:", arguments)
