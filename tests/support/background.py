"""A `socketserver` server in a thread of its own."""

import selectors
import socket
import threading


def serve_in_background(server):
    """Return the function that stops and closes it.

    `serve_forever` would poll for that, and dozens of idle mocks would then keep a core busy.
    """
    waker, woken = socket.socketpair()

    def serve():
        with selectors.PollSelector() as selector:
            for source in (server, woken):
                selector.register(source, selectors.EVENT_READ)
            while woken not in [key.fileobj for key, _ in selector.select()]:
                server.handle_request()

    def stop():
        waker.close()
        thread.join()
        woken.close()
        server.server_close()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    return stop
