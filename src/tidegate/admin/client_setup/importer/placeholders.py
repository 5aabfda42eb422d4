"""Reading any dialect's placeholders into those of tidegate.yaml, in place of their values."""

import re
from pathlib import Path

from tidegate.config.document import Node
from tidegate.config.variables import VARIABLE, Variables

REQUIRED_VARIABLE = re.compile(r"(?<!\$)\$\{(\w+)\}")


class PlaceholderTranslator(Variables):
    def literal(self, text: str) -> str:
        return text.replace("${", "$${")

    def has_placeholder(self, text: str) -> bool:
        return "${" in text

    def required(self, node: Node, name: str) -> str:
        return f"${{{name}}}"

    def optional(self, name: str) -> str:
        return f"${{{name}:-}}"

    def read_file(self, node: Node, path: Path) -> str:
        """An `envFile` stays where it is, with its secrets."""
        return ""

    def _resolve_braced(self, node: Node, body: str) -> str:
        source, _, argument = body.partition(":")
        variable = VARIABLE.fullmatch(body)
        if variable and variable["default"] is not None:
            return f"${{{variable['name']}:-{self._expand(node, variable['default'])}}}"
        if source == "file" and argument:
            path = self.expand_home(self._expand(node, argument))
            return f"${{file:{path if path.startswith('${') else self.folder / path}}}"
        return super()._resolve_braced(node, body)

    def _resolve_input(self, node: Node, input_id: str) -> str:
        raise node.error(
            "it prompts for input, which the gateway cannot do", "Write ${env:NAME} there, and connect again"
        )
