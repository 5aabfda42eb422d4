"""The state that an MCP endpoint's handlers share."""

from tidegate.core.lru import lru_put
from tidegate.core.principal import Principal
from tidegate.core.session import APP_CALL_TIMEOUT, ClientSession
from tidegate.endpoint.stateless.request_state import RequestStateCodec
from tidegate.endpoint.tasks.registry import TaskRegistry
from tidegate.pipeline.pipeline import Pipeline
from tidegate.store.secret import Secret

_MAX_APP_SESSIONS = 100_000


class EndpointState:
    """The pipeline, the `requestState` codec and the tasks, for the handlers of both eras."""

    def __init__(self, pipeline: Pipeline, secret: Secret) -> None:
        self.pipeline = pipeline
        self.state_codec = RequestStateCodec(
            secret, lambda: pipeline.snapshot.config.limits.input_timeout, pipeline.replica_id
        )
        self.task_registry = TaskRegistry()
        self._app_sessions: dict[Principal, ClientSession] = {}

    def session_of_app(self, principal: Principal) -> ClientSession:
        """Return the one session of an app that makes stateless requests.

        Its model relies on a server's state like any other, but nothing says when it has quit.
        """
        session = self._app_sessions.get(principal) or ClientSession(call_timeout=APP_CALL_TIMEOUT, is_detached=True)
        lru_put(self._app_sessions, principal, session, _MAX_APP_SESSIONS)
        return session

    def cancel_detached_calls(self, principal: Principal) -> None:
        """Cancel a principal's calls that have no open request: its tasks and its suspended calls."""
        self.task_registry.drop_for_principal(principal)
        self.pipeline.upstreams.suspended_calls.cancel_where(lambda call: call.caller.principal == principal)
