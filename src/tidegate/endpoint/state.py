"""The state that an MCP endpoint's handlers share."""

from tidegate.core.principal import Principal
from tidegate.endpoint.stateless.request_state import RequestStateCodec
from tidegate.endpoint.tasks.registry import TaskRegistry
from tidegate.pipeline.pipeline import Pipeline
from tidegate.store.secret import Secret


class EndpointState:
    """The pipeline, the `requestState` codec and the tasks, for the handlers of both eras."""

    def __init__(self, pipeline: Pipeline, secret: Secret) -> None:
        self.pipeline = pipeline
        self.state_codec = RequestStateCodec(
            secret, lambda: pipeline.snapshot.config.limits.input_timeout, pipeline.replica_id
        )
        self.task_registry = TaskRegistry()

    def cancel_detached_calls(self, principal: Principal) -> None:
        """Cancel a principal's calls that have no open request: its tasks and its suspended calls."""
        self.task_registry.drop_for_principal(principal)
        self.pipeline.upstreams.suspended_calls.cancel_where(lambda call: call.caller.principal == principal)
