"""Recognising an AI app by its name.

An app reads pages and files with tools of its own, which the gateway never sees. So it counts as
having read untrusted text from its first call.
"""

import re
from functools import lru_cache

_APP_NAME = re.compile(
    r"(?<![a-z])(?:claude|anthropic|local.agent.mode|chatgpt|openai.mcp|codex|gemini|antigravity"
    r"|cursor|vs.?code|vscodium|visual.studio|code...oss|copilot|windsurf|devin|zed|opencode"
    r"|cline|roo.?code|kilo.?code|goose|continue|amp.mcp|crush|kiro|q.dev|factory.cli|qwen|trae"
    r"|jetbrains|junie|augment|warp|raycast|librechat|lobehub|cherry.?studio|lm.?studio|mistral"
    r"|jan.streamable)(?![a-z])",
    re.IGNORECASE,
)
_MAX_APP_NAME_LENGTH = 200


def is_app_name(name: object) -> bool:
    """Whether a client's or key's name is a known app's. It may only ever tighten a rule."""
    return type(name) is str and _has_app_name(name[:_MAX_APP_NAME_LENGTH])


@lru_cache(maxsize=256)
def _has_app_name(name: str) -> bool:
    return _APP_NAME.search(name) is not None
