"""The Python API, with which a program calls the gateway's tools, offers them to a model, or mounts the gateway.

`Host` is the public interface. It sends requests through a `GatewayClient`, whose transport is either a gateway in this
process (`local`) or a running one (`remote`). `formats`, `toolbox` and `batch` adapt tools and calls to the APIs of
models. `tidegate chat` uses the same parts.

Invariants:

- A call passes the same guards and audit as any other client's. The API cannot approve a held call.
- The gateway's errors reach the program as `TidegateError`.
- The program and the gateway never share a mutable JSON value.
- Every call in a model's reply gets an answer, even if the call is malformed or fails.
"""
