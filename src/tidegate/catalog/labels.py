"""A server's labels: the config's over the shipped ones, and those over the inferred ones."""

from tidegate.catalog.inference import infer
from tidegate.config import known
from tidegate.config.model import ServerConfig
from tidegate.core import globs
from tidegate.core.labels import NO_LABELS, UNKNOWN_TEXT, Effect, Labels, Source
from tidegate.wire.codec import Object


class Labeller:
    def __init__(self, server: ServerConfig) -> None:
        self._server = server
        if server.known_as is None:
            shipped = known.recognise(server.address)
        else:
            shipped = known.by_name(server.known_as) if server.known_as in known.NAMES else None
        self._shipped = shipped.tools if shipped else {}
        self.known_as = shipped.name if shipped else None
        self.is_sink = bool(shipped and shipped.is_sink) if server.sink is None else server.sink
        reads = Labels(server.labels.reads).over(Labels(shipped.reads if shipped else None))
        self.of_the_rest = reads._replace(effect=Effect.READ).over(Labels(UNKNOWN_TEXT))
        """For its resources, prompts and questions."""

    def of_tool(self, name: str, definition: Object) -> Labels:
        of_server = _from(Source.CONFIG, self._server.labels, "set for its server in the config")
        labels = self.own(name).over(of_server).over(self._shipped_for(name))
        if labels.effect in (None, Effect.CHANGE):
            inferred = infer(name, definition, labels.destinations or ())
            has_effect = labels.effect is not None
            labels = labels.over(Labels(arguments=inferred.arguments) if has_effect else inferred)
        return labels.over(Labels(UNKNOWN_TEXT))

    def own(self, name: str) -> Labels:
        tool = self._server.tools.get(name)
        labels = tool.labels if tool else NO_LABELS
        return _from(Source.CONFIG, labels, "set for this tool in the config")

    def _shipped_for(self, name: str) -> Labels:
        alike = (labels for glob, labels in self._shipped.items() if globs.matches(glob, name))
        labels = self._shipped.get(name) or next(alike, NO_LABELS)
        return _from(Source.SHIPPED, labels, f"shipped for the server `{self.known_as}`")


def _from(source: Source, labels: Labels, reason: str) -> Labels:
    return labels._replace(source=source, reason=reason) if labels.effect else labels
