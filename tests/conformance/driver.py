"""The suite's "client": a gateway in front of the URL that it is given, and a plain caller."""

from tests.support.gateway import Gateway
from tests.support.questions import EVERYTHING, accept, call_answering
from tests.support.wire import WireClient
from tidegate.catalog.header_params import header_params_of
from tidegate.core.wire.routing import parameter_headers


def fill_in(question):
    fields = question["params"]["requestedSchema"]["properties"]
    return accept(**{name: field.get("default", True) for name, field in fields.items()})


def arguments_for(tool):
    schema, samples = tool["inputSchema"], {"number": 2, "integer": 2, "boolean": True}
    types = {name: schema["properties"][name].get("type") for name in schema.get("required", ())}
    return {name: samples.get(kind, "text") for name, kind in types.items()}


def use_everything(client, wanted_calls):
    tools = client.tools()
    calls = wanted_calls or [{"name": one["name"], "arguments": arguments_for(one)} for one in tools.values()]
    for call in calls:
        mirrors = header_params_of(tools[call["name"]]["inputSchema"])
        headers = parameter_headers(mirrors, call["arguments"])
        print(call_answering(client, call["name"], fill_in, call["arguments"], headers=headers))
    for resource in client.result("resources/list")["resources"]:
        client.request("resources/read", uri=resource["uri"])
    for prompt in client.result("prompts/list")["prompts"]:
        client.request("prompts/get", name=prompt["name"])


def drive(folder, url, revision, context):
    server = {"url": url.replace("localhost", "127.0.0.1"), "prefix": "", "reads": []}
    with (
        Gateway(folder, {"it": server}) as gateway,
        WireClient(gateway, revision, capabilities=EVERYTHING) as client,
    ):
        use_everything(client, context.get("toolCalls"))
