"""The environment of a child process: enough to find programs and the network, and nothing more."""

import os
import shutil
from collections.abc import Mapping

from tidegate.config.addresses import Command
from tidegate.upstream.errors import FailureCode, Unavailable

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
)
INHERITED_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TMPDIR", "TZ"),
    *("LANG", "LC_ALL", "LC_CTYPE"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"),
    *_PROXY_VARIABLES,
    *map(str.lower, _PROXY_VARIABLES),
    *CERTIFICATE_VARIABLES,
)


def environment_for(command: Command) -> dict[str, str]:
    """Return the inherited variables, overlaid with the command's `env`, where None unsets one."""
    merged = {name: os.environ.get(name) for name in INHERITED_VARIABLES} | dict(command.env)
    return {name: value for name, value in merged.items() if value is not None}


def find_program(program: str, environment: Mapping[str, str]) -> str:
    """Look a program up on the child's PATH, or raise `Unavailable`. A name with a slash is returned as it is."""
    if os.sep in program:
        return program
    if found := shutil.which(program, path=environment.get("PATH")):
        return found
    raise Unavailable(f"cannot start: the command `{program}` was not found on PATH", FailureCode.PROGRAM_MISSING)
