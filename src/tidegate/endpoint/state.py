"""What the handlers of one MCP endpoint share."""

from tidegate.core.principal import Principal
from tidegate.endpoint.stateless.request_state import RequestStateCodec
from tidegate.endpoint.tasks.registry import TaskRegistry
from tidegate.pipeline.pipeline import Pipeline
from tidegate.store.secret import Secret


class EndpointState:
    def __init__(self, pipeline: Pipeline, secret: Secret) -> None:
        self.pipeline = pipeline
        self.state_codec = RequestStateCodec(
            secret, lambda: pipeline.snapshot.config.limits.input_timeout, pipeline.replica_id
        )
        self.task_registry = TaskRegistry()

    def cancel_detached_calls(self, principal: Principal) -> None:
        """End the calls that go on while their caller is away."""
        self.task_registry.drop_for_principal(principal)
        self.pipeline.upstreams.suspended_calls.cancel_where(lambda call: call.caller.principal == principal)
