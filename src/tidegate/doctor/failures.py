"""Why a server did not come up, and what to do about it."""

from tidegate.config import Command
from tidegate.core.advice import Advice
from tidegate.doctor.running import is_ready_in_a_running_gateway
from tidegate.doctor.survey import Survey
from tidegate.doctor.wording import advice_from, on_server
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


def advice_on_failure(survey: Survey, health: Health) -> Advice:
    name, cause = health.name, health.problem or ""
    if lack := survey.lacks.get(name):
        return advice_from("error", "config_invalid", name, lack, "Provide it.")
    code = health.failure or FailureCode.SERVER_FAILED
    fix = _fix(survey, name, code)
    if code in _NEVER_STARTED:  # The gateway's own words, which may hold the remedy.
        advice = advice_from("error", code, name, f"It {cause}", fix)
    else:
        advice = Advice("error", code, name, f"It {cause.removesuffix('.')}.", fix)
    if code is FailureCode.SERVER_EXITS and is_ready_in_a_running_gateway(survey, name):
        problem = f"{advice.problem} In the running gateway it is ready."
        fix = f"If it allows only one copy of itself, have all callers share it:{_shared(name)}"
        advice = Advice("warning", "second_copy_exits", name, problem, fix)
    return with_output(advice, health)


def with_output(advice: Advice, health: Health) -> Advice:
    lines = "".join(f"\n  | {line}" for line in health.output)
    return advice._replace(problem=advice.problem + (lines and f" It printed:{lines}"))


def _shared(name: str) -> str:
    return on_server(name, isolation="shared")


def _fix(survey: Survey, name: str, code: FailureCode) -> str:
    server = survey.config.servers[name]
    match code:
        case FailureCode.PROGRAM_MISSING:
            example = on_server(name, command="/PATH/TO/PROGRAM")
            return f"Install it, or give its whole path:{example}"
        case FailureCode.PROGRAM_UNUSABLE:
            return "Name a program as its `command`. A script needs a #! line and `chmod +x`."
        case FailureCode.CWD_MISSING:
            return "Create that folder, or correct its `cwd`."
        case FailureCode.LOCK_MISMATCH:
            return f"If you meant the change, run {survey.command('lock', '--update')}."
        case FailureCode.SANDBOX_FAILED:
            return "Correct its `sandbox`, or remove that."
        case FailureCode.INSTALL_FAILED:
            return "Check the package's name and version, and that its registry can be reached."
        case FailureCode.SERVER_EXITS:
            example = on_server(name, env={"NAME": "${NAME}"})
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
            example = on_server(name, headers={"Authorization": "Bearer ${TOKEN}"})
            return f"Give it a token that it accepts:{example}"
        case FailureCode.WRONG_URL:
            return "Set its `url` to the MCP endpoint itself, which often ends in /mcp or /sse."
        case FailureCode.START_TIMEOUT:
            example = on_server(name, start_timeout=f"{max(2 * server.start_timeout, 60):g}s")
            return f"Check that it is an MCP server. If it is only slow, give it longer:{example}"
    if isinstance(server.address, Command):
        return "Check that its `command` and `args` start an MCP server on stdio."
    return "Check its `url`, and look in the server's own log."
