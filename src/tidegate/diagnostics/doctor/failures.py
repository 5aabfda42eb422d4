"""Why a server did not come up, and what to do about it."""

from tidegate.config import Command
from tidegate.core.advice import Advice
from tidegate.diagnostics.doctor.collect import Diagnostics
from tidegate.diagnostics.doctor.gateways import is_ready_in_gateway
from tidegate.diagnostics.doctor.report import advice_from_message, server_yaml
from tidegate.upstream.errors import FailureCode
from tidegate.upstream.health import Health

_NEVER_STARTED = (
    FailureCode.PROGRAM_MISSING,
    FailureCode.PROGRAM_UNUSABLE,
    FailureCode.CWD_MISSING,
    FailureCode.LOCK_MISMATCH,
    FailureCode.SANDBOX_FAILED,
    FailureCode.INSTALL_FAILED,
)


def diagnose_failure(diag: Diagnostics, health: Health) -> Advice:
    name, cause = health.name, health.problem or ""
    if missing := diag.missing_values.get(name):
        return advice_from_message("error", "config_invalid", name, missing, "Provide it.")
    code = health.failure or FailureCode.SERVER_FAILED
    fix = _suggest_fix(diag, name, code)
    if code in _NEVER_STARTED:  # The gateway's own words, which may hold the remedy.
        advice = advice_from_message("error", code, name, f"It {cause}", fix)
    else:
        advice = Advice("error", code, name, f"It {cause.removesuffix('.')}.", fix)
    if code is FailureCode.SERVER_EXITS and is_ready_in_gateway(diag, name):
        problem = f"{advice.problem} In the running gateway it is ready."
        fix = f"If it allows only one copy of itself, have all callers share it:{_shared_isolation_yaml(name)}"
        advice = Advice("warning", "second_copy_exits", name, problem, fix)
    return with_server_output(advice, health)


def with_server_output(advice: Advice, health: Health) -> Advice:
    lines = "".join(f"\n  | {line}" for line in health.output)
    return advice._replace(problem=advice.problem + (lines and f" It printed:{lines}"))


def _shared_isolation_yaml(name: str) -> str:
    return server_yaml(name, isolation="shared")


def _suggest_fix(diag: Diagnostics, name: str, code: FailureCode) -> str:
    server = diag.config.servers[name]
    match code:
        case FailureCode.PROGRAM_MISSING:
            example = server_yaml(name, command="/PATH/TO/PROGRAM")
            return f"Install it, or give its whole path:{example}"
        case FailureCode.PROGRAM_UNUSABLE:
            return "Name a program as its `command`. A script needs a #! line and `chmod +x`."
        case FailureCode.CWD_MISSING:
            return "Create that folder, or correct its `cwd`."
        case FailureCode.LOCK_MISMATCH:
            return f"If you meant the change, run {diag.command('lock', '--update')}."
        case FailureCode.SANDBOX_FAILED:
            return "Correct its `sandbox`, or remove that."
        case FailureCode.INSTALL_FAILED:
            return "Check the package's name and version, and that its registry can be reached."
        case FailureCode.SERVER_EXITS:
            example = server_yaml(name, env={"NAME": "${NAME}"})
            return f"Correct its `args`. It inherits few variables, so pass any it needs:{example}"
        case FailureCode.TLS_FAILED:
            return (
                "Check the host and scheme of its `url`. For a private CA, run "
                "`export SSL_CERT_FILE=/PATH/TO/CA.pem` where the gateway starts."
            )
        case FailureCode.UNREACHABLE:
            return "Start the server, or correct the host and port of its `url`, or HTTPS_PROXY."
        case FailureCode.CREDENTIALS_REFUSED if server.account and not server.account.is_guessed:
            return "Check `client_id`, its secret and `scopes` in its `auth` with their issuer."
        case FailureCode.CREDENTIALS_REFUSED:
            example = server_yaml(name, headers={"Authorization": "Bearer ${TOKEN}"})
            return f"Give it a token that it accepts:{example}"
        case FailureCode.WRONG_URL:
            return "Set its `url` to the MCP endpoint itself, which often ends in /mcp or /sse."
        case FailureCode.START_TIMEOUT:
            example = server_yaml(name, start_timeout=f"{max(2 * server.start_timeout, 60):g}s")
            return f"Check that it is an MCP server. If it is only slow, give it longer:{example}"
    if isinstance(server.address, Command):
        return "Check that its `command` and `args` start an MCP server on stdio."
    return "Check its `url`, and look in the server's own log."
