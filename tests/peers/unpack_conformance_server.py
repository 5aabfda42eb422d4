"""Unpacks the server that the conformance suite expects, which is only in the SDK's sources."""

import hashlib
import io
import sys
import tarfile
import tomllib
import urllib.request
from pathlib import Path

lock, target = map(Path, sys.argv[1:])
(sdk,) = (one for one in tomllib.loads(lock.read_text())["package"] if one["name"] == "mcp")
with urllib.request.urlopen(sdk["sdist"]["url"], timeout=120) as response:
    archive = response.read()
if f"sha256:{hashlib.sha256(archive).hexdigest()}" != sdk["sdist"]["hash"]:
    sys.exit("error: the SDK's source distribution is not the one in the lock file.")

package = target / "mcp_everything_server"
package.mkdir(parents=True, exist_ok=True)
with tarfile.open(fileobj=io.BytesIO(archive)) as sources:
    for member in sources:
        if member.isfile() and Path(member.name).parent.name == package.name:
            (package / Path(member.name).name).write_bytes(sources.extractfile(member).read())
