"""The packages that `npx` and `uvx` commands run: parsing the command, resolving a version, and installing it.

- A locked package runs only if its archive matches the hash in the lock file.
- Installing a package for a sandbox runs none of the package's code.
"""
