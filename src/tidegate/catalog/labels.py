"""The labels of a server's tools. The config overrides the shipped presets, which override inference."""

from tidegate.catalog.inference import infer
from tidegate.catalog.inference.file_tools import only_changes_files
from tidegate.config import presets
from tidegate.config.servers import ServerConfig
from tidegate.core import globs
from tidegate.core.labels import DEFAULT_READS, NO_LABELS, Effect, Labels, LabelSource, PathBase
from tidegate.core.wire.codec import Object


class Labeller:
    """Works out the labels of one server's tools, resources and prompts."""

    def __init__(self, server: ServerConfig) -> None:
        self._server = server
        if server.known_as is None:
            shipped = presets.detect_preset(server.address)
        else:
            shipped = presets.load_preset(server.known_as) if server.known_as in presets.NAMES else None
        self._shipped = shipped.tools if shipped else {}
        self.known_as = shipped.name if shipped else None
        self.is_sink = bool(shipped and shipped.is_sink) if server.sink is None else server.sink
        reads = Labels(server.labels.reads).with_defaults(Labels(shipped.reads if shipped else None))
        self.non_tool_labels = reads._replace(effect=Effect.READ).with_defaults(Labels(DEFAULT_READS))
        """The labels of the server's resources, prompts and questions."""

    def for_tool(self, name: str, definition: Object) -> Labels:
        """Return a tool's labels. Inference runs only where no effect is given, or where the effect is `change`."""
        server_labels = _with_source(LabelSource.CONFIG, self._server.labels, "set for its server in the config")
        labels = self.configured_for(name).with_defaults(server_labels).with_defaults(self._shipped_for(name))
        if labels.effect in (None, Effect.CHANGE):
            inferred = infer(name, definition, labels.destinations or ())
            has_effect = labels.effect is not None
            labels = labels.with_defaults(Labels(arguments=inferred.arguments) if has_effect else inferred)
        if labels.effect in (Effect.ADD, Effect.CHANGE) and not self._shipped and only_changes_files(name, definition):
            labels = labels._replace(path_base=PathBase.ANY, may_only_read=False)
        return labels.with_defaults(Labels(DEFAULT_READS))

    def configured_for(self, name: str) -> Labels:
        """Return only the labels that the config sets on this very tool."""
        tool = self._server.tools.get(name)
        labels = tool.labels if tool else NO_LABELS
        return _with_source(LabelSource.CONFIG, labels, "set for this tool in the config")

    def _shipped_for(self, name: str) -> Labels:
        glob_matches = (labels for glob, labels in self._shipped.items() if globs.matches(glob, name))
        labels = self._shipped.get(name) or next(glob_matches, NO_LABELS)
        return _with_source(LabelSource.SHIPPED, labels, f"shipped for the server `{self.known_as}`")


def _with_source(source: LabelSource, labels: Labels, reason: str) -> Labels:
    return labels._replace(source=source, reason=reason) if labels.effect else labels
