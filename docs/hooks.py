"""What the reference needs beyond mkdocstrings."""

import os
import re
import subprocess
import sys

import griffe


class Choices(griffe.Extension):
    """Griffe takes the first of `{"a", "b"}` for the default, whatever the signature says."""

    def on_instance(self, *, obj, **context):
        if obj.docstring:
            obj.docstring.value = re.sub(r" : \{(.*)\}", r" : one of \1", obj.docstring.value)


def on_page_markdown(markdown, **context):
    """Replace `<!-- limen fit --help -->` by what that command prints."""

    def printed(match):
        command = [sys.executable, "-m", "limen", match[1], "--help"]
        settings = os.environ | {"COLUMNS": "90", "NO_COLOR": "1"}
        return f"```text\n{subprocess.check_output(command, env=settings, encoding='utf-8')}```"

    return re.sub(r"<!-- limen (\w+) --help -->", printed, markdown)
