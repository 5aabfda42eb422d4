"""Every built-in tool, in the order in which they are listed."""

from collections.abc import Callable

from tidegate.pipeline.builtin_tool import BuiltinTool
from tidegate.pipeline.builtin_tools.call_tools.tool import CallTools
from tidegate.pipeline.builtin_tools.connect_account import ConnectAccount
from tidegate.pipeline.builtin_tools.read_more import ReadMore
from tidegate.pipeline.builtin_tools.search_tools.tool import SearchTools
from tidegate.pipeline.pipeline import Pipeline

BUILTIN_TOOLS: tuple[Callable[[Pipeline], BuiltinTool], ...] = (SearchTools, CallTools, ReadMore, ConnectAccount)
