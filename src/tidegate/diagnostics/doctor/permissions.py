"""Checks that the data folder is usable and private, and that other users cannot write the config or the lock."""

import shlex
import stat
from collections.abc import Iterator
from pathlib import Path

from tidegate.config.lock import lock_path
from tidegate.core.advice import Advice
from tidegate.core.platform.files import is_open_to_others, is_owned_by_this_user, is_world_writable
from tidegate.diagnostics.doctor.collect import Diagnostics
from tidegate.diagnostics.doctor.report import CheckResult, PassedCheck, advice_from_message


def check_permissions(diag: Diagnostics) -> Iterator[CheckResult]:
    yield from _check_data_folder(diag)
    for path in filter(Path.is_file, (diag.path, lock_path(diag.path))):
        if is_world_writable(path):
            problem = "Every user of this machine can change it, and so what the gateway runs."
            fix = f"Run `chmod o-w {shlex.quote(str(path))}`."
            yield Advice("warning", "config_writable", str(path), problem, fix)


def _check_data_folder(diag: Diagnostics) -> Iterator[CheckResult]:
    folder, mode = str(diag.data), stat.S_IMODE(diag.data.stat().st_mode)
    if error := diag.data_error:
        advice = advice_from_message("error", "data_unusable", folder, error, "Give another with --data.")
        yield advice._replace(problem=f"{advice.problem} No server was checked.")
    if is_open_to_others(diag.data):
        risk = "lets other users into the folder with the gateway's secret, keys and audit"
        problem = f"Its mode is {mode:o}, which {risk}."
        yield Advice("warning", "data_exposed", folder, problem, f"Run `chmod 700 {shlex.quote(folder)}`.")
    elif not error:
        owner = "you" if is_owned_by_this_user(diag.data) else "its owner"
        yield PassedCheck(folder, f"Only {owner} can open the data folder.")
