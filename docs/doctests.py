"""A MkDocs hook that shows the `>>>` examples of docstrings as code, and not as quotations."""

import re

from markdown import Extension
from markdown.preprocessors import Preprocessor
from mkdocs.plugins import event_priority

EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
BEFORE_FENCED_CODE = 29


class Fences(Preprocessor):
    def run(self, lines):
        return EXAMPLE.sub(r"```python\n\g<0>\n```", "\n".join(lines)).split("\n")


class Doctests(Extension):
    def extendMarkdown(self, md):
        md.preprocessors.register(Fences(), "doctests", BEFORE_FENCED_CODE)


@event_priority(1)  # before mkdocstrings reads the extensions
def on_config(config):
    config.markdown_extensions.append(Doctests())
