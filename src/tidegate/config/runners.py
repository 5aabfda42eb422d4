"""Parses the command lines of `npx` and `uvx`, in the same way for labelling a server and for installing it."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

PackageEcosystem = Literal["npm", "pypi"]
Option = tuple[str, str | None]


class ParsedArgs(NamedTuple):
    options: list[Option]
    positionals: list[str]
    is_unambiguous: bool
    """False after an unknown option, since the first positional word may really be that option's value."""

    def values(self, *flags: str) -> list[str]:
        return [value for flag, value in self.options if flag in flags and value]

    def first_of(self, *flags: str) -> str | None:
        """Return whichever of these flags comes first, if any is given."""
        return next((flag for flag, _ in self.options if flag in flags), None)


class OptionSyntax(NamedTuple):
    """The options that a program takes, each group as a space-separated list."""

    switches: str
    value_options: str = ""
    terminator: str | None = None
    """An option that ends the options and stays among the positional words, like Python's `-m`."""
    joins_values: bool = True
    """Whether `-p3.12` means `-p 3.12`."""

    def parse(self, args: Sequence[str], *, is_mixed: bool = False) -> ParsedArgs:
        """Split arguments into options and positional words.

        Options end at `--`. Unless `is_mixed`, they also end at the first positional word.
        """
        switches, value_options = self.switches.split(), self.value_options.split()
        options: list[Option] = []
        positionals: list[str] = []
        rest, is_unambiguous = iter(args), True
        for word in rest:
            flag, equals, value = word.partition("=")
            if word == "--":
                break
            if not word.startswith("-") or word == self.terminator:
                positionals.append(word)
                if not is_mixed:
                    break
            elif word in value_options or (word.endswith(":registry") and not equals):
                options.append((word, next(rest, "")))
            elif equals and (flag in value_options or flag.startswith("--")):
                options.append((flag, value))
            elif self.joins_values and word[:2] in value_options:
                options.append((word[:2], word[2:]))
            else:
                options.append((flag, value if equals else None))
                is_known = word in switches or all(f"-{character}" in switches for character in word[1:])
                is_unambiguous &= is_known or bool(positionals)
        return ParsedArgs(options, [*positionals, *rest], is_unambiguous)

    def parse_subcommand(self, parsed_args: ParsedArgs, subcommand: int, *, is_mixed: bool = False) -> ParsedArgs:
        """Parse on after a subcommand that is `subcommand` words long, adding the options that follow it."""
        more = self.parse(parsed_args.positionals[subcommand:], is_mixed=is_mixed)
        is_unambiguous = parsed_args.is_unambiguous and more.is_unambiguous
        return ParsedArgs(parsed_args.options + more.options, more.positionals, is_unambiguous)


NPX = OptionSyntax(
    "-y --yes --no --no-install -q --quiet -s --silent --offline --prefer-offline --prefer-online"
    " --ignore-scripts --bun --legacy-peer-deps --no-audit --no-fund --no-update-notifier",
    "-p --package -c --call -w --workspace -C --prefix --registry --userconfig --globalconfig"
    " --cache --before --tag --cafile --proxy --https-proxy --noproxy --omit --include"
    " --min-release-age --loglevel --shell --script-shell --node-options",
    joins_values=False,
)
# Only `npx` takes `-p` for `--package`.
NPM = NPX._replace(switches=f"{NPX.switches} -p", value_options=NPX.value_options.removeprefix("-p "))
UV_FOR_INSTALLING = OptionSyntax(
    "--no-index --offline --no-config -n --no-cache --no-build --native-tls --system-certs"
    " --managed-python --no-managed-python --no-python-downloads --no-binary --no-sources"
    " --no-build-isolation",
    "-p --python -i --index --index-url --default-index --extra-index-url -f --find-links"
    " --index-strategy --keyring-provider --allow-insecure-host -c --constraints --constraint"
    " --overrides -b --build-constraints --resolution --prerelease --prerelease-package"
    " --exclude-newer --exclude-newer-package --cache-dir --config-file --torch-backend"
    " -C --config-setting",
)
UV = OptionSyntax(
    f"{UV_FOR_INSTALLING.switches} -q --quiet -v --verbose -U --upgrade --refresh --reinstall"
    " --isolated --no-progress --no-project --no-sync --no-dev --frozen --locked --active"
    " --compile-bytecode --no-env-file",
    f"{UV_FOR_INSTALLING.value_options} --from -w --with --with-editable --with-requirements --env-file"
    " --directory --project --color --link-mode --fork-strategy -P --upgrade-package"
    " --refresh-package --reinstall-package --python-platform --python-preference"
    " --no-build-package --no-binary-package --no-build-isolation-package --no-sources-package"
    " --config-settings-package --extra --group --package",
    terminator="-m",
)


def parse_runner_args(program: str, args: Sequence[str]) -> tuple[PackageEcosystem, ParsedArgs] | None:
    """Parse a command if it is `npx` or `uvx` under any of their names, such as `npm exec` or `uv tool run`."""
    if program == "npx":
        return "npm", NPX.parse(args)
    if program == "npm":
        parsed_args = NPM.parse(args)
        if parsed_args.positionals[:1] in (["exec"], ["x"]):
            return "npm", NPM.parse_subcommand(parsed_args, 1, is_mixed=True)
    elif program in ("uvx", "uv"):
        parsed_args = UV.parse(args)
        if program == "uvx":
            return "pypi", parsed_args
        if parsed_args.positionals[:2] in (["tool", "run"], ["tool", "uvx"]):
            return "pypi", UV.parse_subcommand(parsed_args, 2)
    return None


def normalize_pypi_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
