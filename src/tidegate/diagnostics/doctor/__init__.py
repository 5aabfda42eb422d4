"""Finds what is wrong or risky in a setup. A kind of check is one file, and one entry in CHECKS."""

import asyncio
import os.path
from collections.abc import Callable, Iterable
from pathlib import Path

from tidegate.admin.client_setup.checks import check_client_setup
from tidegate.config import data_directory, find_config, load_config
from tidegate.core.errors import UserError
from tidegate.diagnostics.doctor.collect import Diagnostics, collect_diagnostics
from tidegate.diagnostics.doctor.config import check_config
from tidegate.diagnostics.doctor.gateways import check_gateways
from tidegate.diagnostics.doctor.labels import check_labels
from tidegate.diagnostics.doctor.packages import check_packages
from tidegate.diagnostics.doctor.permissions import check_permissions
from tidegate.diagnostics.doctor.pins import check_pins
from tidegate.diagnostics.doctor.report import CheckResult, DoctorReport, advice_from_message
from tidegate.diagnostics.doctor.sandbox import check_sandbox
from tidegate.diagnostics.doctor.servers import check_servers
from tidegate.diagnostics.doctor.trifecta import check_trifecta

CHECKS: tuple[Callable[[Diagnostics], Iterable[CheckResult]], ...] = (
    check_config,
    check_permissions,
    check_gateways,
    check_servers,
    check_packages,
    check_pins,
    check_labels,
    check_trifecta,
    check_sandbox,
    lambda diag: check_client_setup(diag.path, diag.data),
)

_FIX_AND_RERUN = "Mend that, then run `tidegate doctor` again."


async def run_checks(config_file: Path | None, data: Path | None, timeout: float) -> DoctorReport:
    """The paths are as the person gave them, if they did."""
    subject, code = "tidegate.yaml", "config_missing"
    try:
        path = find_config(config_file)
        subject, code = str(path), "config_invalid" if os.path.lexists(path) else code
        config = load_config(path, defer_missing=True)
        subject, code = str(data or "data folder"), "data_unusable"
        folder = data_directory(data, config.path)
    except UserError as error:
        return DoctorReport.from_results([advice_from_message("error", code, subject, str(error), _FIX_AND_RERUN)], ())
    options = {"--config": config_file and path.absolute(), "--data": data and folder}
    diag = Diagnostics(config, folder, {name: str(one) for name, one in options.items() if one})
    await collect_diagnostics(diag, timeout)
    # A check may block, or run an event loop of its own.
    results = await asyncio.to_thread(lambda: [one for check in CHECKS for one in check(diag)])
    return DoctorReport.from_results(results, config.secrets())
