"""What a running gateway tells the commands about itself."""

import os
from dataclasses import asdict

from tidegate import __version__
from tidegate.app.gateway import PLAIN_CLIENT, Gateway
from tidegate.app.labels import label_rows
from tidegate.catalog.kinds import Kind
from tidegate.core.call import Caller
from tidegate.core.principal import LOCAL
from tidegate.wire.codec import Object

_OWNER = Caller(LOCAL, PLAIN_CLIENT)
_NOT_SHOWN = ("failure", "awaiting_review")


def status_of(gateway: Gateway, url: str | None, started_at: str) -> Object:
    pipeline, fault = gateway.pipeline, gateway.keeper.trail.fault
    servers = [
        {key: value for key, value in asdict(server.health()).items() if key not in _NOT_SHOWN}
        | {
            "output": server.dialer.output.lines(),
            "labels": label_rows(
                pipeline.snapshot.config, server.shelf_at_hand(_OWNER, Kind.TOOLS).by_name.values()
            ),
        }
        for server in pipeline.fleet.servers.values()
    ]
    return {
        "pid": os.getpid(),
        "url": url,
        "public_url": url and (pipeline.snapshot.config.public_url or url),
        "version": __version__,
        "started_at": started_at,
        "config": str(pipeline.snapshot.config.path or "") or None,
        "config_digest": pipeline.snapshot.config.digest,
        "secret_fingerprint": gateway.secret.fingerprint,
        "calls_in_flight": len(list(pipeline.flights)),
        "blocks": sorted(pipeline.blocks.targets),
        "audit": str(fault) if fault else "ok",
        "cache": pipeline.peers and ("ok" if pipeline.peers.post.is_sound else "degraded"),
        "servers": servers,
    }
