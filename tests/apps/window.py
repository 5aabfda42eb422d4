"""One run of a real app in a project, in which the test takes the model's turns.

with Machine(home) as machine, Window(machine, CODEX, project) as window:
    assert "mcp__git.git_status" in window.tools
    print(window.call("mcp__git.git_status", {"repo_path": "."}))
"""

import json
import os
import queue
import signal
import tempfile
import threading
from contextlib import suppress
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Window:
    """Starts the app, and does not wait for it. The app stays open until the block ends.

    With a `terminal`, it runs its interface there, and would not quit by itself.
    """

    def __init__(self, machine, app, project, env=None, terminal=None):
        self.app, self.project, self._terminal = app, project, terminal
        self._model = _Model(app, machine.listen())
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        command, model_env = (app.launch_on_terminal if terminal else app.launch)(self._model.url)
        streams = {"stdout": self._output, "stderr": self._output}
        streams |= {"stdin": terminal.device, "stdout": terminal.device} if terminal else {}
        command = ["setsid", *["--ctty"] * bool(terminal), *command]
        self._process = machine.start(command, model_env | (env or {}), cwd=project, **streams)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self._model.replies.put(self.app.text_events("Done."))
        try:
            assert failure or self._terminal or self._process.wait(60) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._model.shutdown()
            self._model.server_close()
            with self._output:
                self._output.seek(0)
                print(f"{self.app.name} in {self.project}:\n{self._output.read()}")

    @cached_property
    def tools(self):
        """The names of the tools in the app's first request to the model."""
        return self.app.offered(self._next_request())

    def call(self, name, arguments=None):
        """Have the model call a tool, whether it was offered or not, and return the text that the model gets back."""
        assert self.tools
        self._model.replies.put(self.app.call_events(name, arguments or {}))
        return self.app.last_result(self._next_request())

    def _next_request(self):
        while True:
            with suppress(queue.Empty):
                return self._model.requests.get(timeout=0.1)
            assert self._process.poll() is None, f"{self.app.name} has quit"


def run_script(machine, app, project, script, env=None):
    """Run the app once. Return the tools that it offered, and the result of each `(name, arguments)` in the script."""
    with Window(machine, app, project, env) as window:
        return window.tools, [window.call(*call) for call in script]


class _Model(ThreadingHTTPServer):
    def __init__(self, app, listener):
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.app, self.socket, self.url = app, listener, f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.requests, self.replies = queue.Queue(), queue.Queue()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not request.get("tools"):  # A side request, such as a count of tokens. The apps do without.
            self.send_error(400)
            return
        model.requests.put(request)
        events = model.replies.get()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())

    def log_message(self, *arguments):
        pass
