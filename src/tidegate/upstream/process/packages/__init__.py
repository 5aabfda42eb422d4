"""The packages that `npx` and `uvx` commands run: which, at what version, and installed how."""

from tidegate.upstream.process.packages.resolve import resolve, unlockable_reason
from tidegate.upstream.process.packages.spec import PackageSpec, parse_package_spec, unpinned_package

__all__ = ["PackageSpec", "parse_package_spec", "resolve", "unlockable_reason", "unpinned_package"]
