"""A MkDocs hook that replaces `<!-- limen fit --help -->` by what that command prints."""

import os
import re
import subprocess
import sys


def on_page_markdown(markdown, **context):
    def printed(match):
        command = [sys.executable, "-m", "limen", match[1], "--help"]
        settings = os.environ | {"COLUMNS": "90", "NO_COLOR": "1"}
        return f"```text\n{subprocess.check_output(command, env=settings, encoding='utf-8')}```"

    return re.sub(r"<!-- limen (\w+) --help -->", printed, markdown)
