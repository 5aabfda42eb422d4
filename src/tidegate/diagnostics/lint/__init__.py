"""What is wrong with a server's definitions and messages, as it sent them. No I/O."""

from tidegate.diagnostics.lint.codes import LintCode
from tidegate.diagnostics.lint.definitions import lint_list, lint_tool

__all__ = ["LintCode", "lint_list", "lint_tool"]
