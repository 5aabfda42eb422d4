"""A host has a taint for each conversation, and vouches for what its user typed."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE, Popen

import pytest

from tests.support.form_browser import FormBrowser
from tests.support.gateway import TIDEGATE, Gateway, eventually
from tests.support.guarded_gateway import AWS_KEY, GuardedGateway
from tests.support.mock.tasks import EXTENSION, Tasks
from tests.support.questions import FORMS, accept, call_answering, form, put
from tests.support.wire import ERAS, LEGACY, MODERN, text_of, verdict_of

KEY = "tidegate/conversation"
USERS = 70
STRANGER = {"to": "eve@stranger.example"}
each_era = pytest.mark.parametrize("revision", ERAS)


@pytest.fixture(scope="module")
def guarded(shared_harness):
    wiki = shared_harness.add("wiki", "stdio", reads=["untrusted"], effect="read", tools={"act": {"reads": []}})
    wiki.tool("long")(lambda request: "0123456789" * 25_000)
    wiki.tool("wait")(lambda request: str(wiki.on_wait()))
    wiki.tool("ask")(lambda request: put(request, form()))
    wiki.tool("chatty")(lambda request: request.notify("notifications/message", level="info", data="Hi") or "")
    Tasks(wiki).tool("job", required=True)(lambda task: task.ask(form()) and AWS_KEY)
    wiki.capabilities |= {"logging": {}, "resources": {"subscribe": True}}
    wiki.lists |= {"resources": [{"uri": "wiki://home", "name": "home"}], "prompts": [{"name": "brief"}]}
    wiki.on("logging/setLevel")(lambda request: {})
    wiki.on("resources/read")(lambda request: {"contents": [{"uri": "wiki://home", "text": "Hi"}]})
    wiki.on("prompts/get")(lambda request: {"messages": []})
    hosts = [*(f"client:editor-{number}" for number in range(USERS)), "user:owner", "user:u68"]
    return GuardedGateway(shared_harness, USERS).start(guard={"hosts": hosts, "always_tainted": ["user:u68"]})


def named(conversation, *typed):
    return {"_meta": {KEY: {"id": conversation, "typed": list(typed)}}} if conversation else {}


def why_held(client, conversation, tool="edit", arguments=None, typed=()):
    result = client.call(f"desk__{tool}", arguments, **named(conversation, *typed))
    return verdict_of(result)["reason"] if result.get("isError") else None


def tainted(client, *conversations):
    return [name for name in conversations if why_held(client, name)]


def hold_in(client, conversation):
    return verdict_of(client.call("desk__edit", **named(conversation)))["approval"]


def host_that_read(guarded, *conversations, **options):
    host = guarded.agent(**options)
    for conversation in conversations:
        assert why_held(host, conversation, "inbox") is None
    return host


@each_era
def test_a_read_taints_its_conversation_and_calls_that_name_none(guarded, revision):
    host = host_that_read(guarded, "a", revision=revision)
    assert tainted(host, "a", "b", "A", None) == ["a", None]
    assert tainted(guarded.agent(revision=revision), "a") == []
    assert KEY not in json.dumps([request.params for request in guarded.server.received()])


def test_text_outside_conversations_taints_them_all_until_it_is_cleared(guarded):
    host = host_that_read(guarded, "a", None)
    assert tainted(host, "a", "b") == ["a", "b"]
    assert re.search(r"\(all\) +desk__inbox .*\n.* a +desk__inbox", guarded.run("taint", "show", host.user))
    guarded.run("taint", "clear", host.user, "--keep-conversations")
    assert tainted(host, "a", "b", None) == ["a"]


@each_era
@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("resources/list", {}),
        ("resources/read", {"uri": "tidegate://wiki/wiki://home"}),
        ("prompts/get", {"name": "wiki__brief"}),
        ("tools/call", {"name": "wiki__chatty"}),
    ],
)
def test_each_kind_of_request_taints_its_own_conversation(guarded, revision, method, params):
    host = guarded.agent(revision=revision)
    host.result(method, **params, **named("a"))
    assert tainted(host, "a", "b") == ["a"]


def test_a_refused_subscription_taints_no_other_conversation(guarded):
    host = guarded.agent(revision=LEGACY)
    host.error("resources/subscribe", uri="tidegate://wiki/wiki://home", **named("a"))
    assert tainted(host, "a", "b") == ["a"]


@each_era
def test_the_calls_of_a_batch_are_in_its_conversation(guarded, revision):
    host = guarded.agent(revision=revision, path="/search/mcp")
    sends = [{"name": "desk__send", "arguments": {"to": to}} for to in ("bob@far.example", "eve@far.example")]

    def failures(calls, *conversation):
        result = host.call("call_tools", {"calls": calls}, **named(*conversation))
        return [bool(entry.get("isError")) for entry in result["structuredContent"]["results"]]

    assert failures([{"name": "desk__inbox"}, *sends], "a", "Tell bob@far.example.") == [False, False, True]
    assert failures(sends, "b") == [False, False]


def test_a_later_page_taints_the_conversation_that_fetches_it(guarded):
    host = guarded.agent()
    cursor = host.call("wiki__long", **named("a"))["_meta"]["tidegate/truncated"]["cursor"]
    assert "0123" in text_of(host.call("tidegate__read_more", {"cursor": cursor}, **named("b")))
    assert tainted(host, "a", "b", "c") == ["a", "b"]


def test_a_later_round_cannot_change_its_conversation(guarded):
    host = guarded.agent(capabilities=FORMS)
    asked = host.call("wiki__ask", **named("a"))
    answers = dict.fromkeys(asked["inputRequests"], accept(name="Ann"))
    again = {"name": "wiki__ask", "requestState": asked["requestState"], "inputResponses": answers}
    for other in ("b", None):
        assert "another request" in host.error("tools/call", **again, **named(other))["message"]
    assert "Ann" in text_of(host.result("tools/call", **again, **named("a")))
    assert tainted(host, "a", "b") == ["a"]


@each_era
def test_conversations_that_ask_at_once_each_get_their_own_questions(guarded, revision):
    user = guarded.agent().user

    def interview(request):
        name = request.arguments["name"]
        return " ".join(json.loads(put(request, form(name)))["content"]["name"] for _ in range(2))

    def answering(name):
        host, heard = guarded.agent(user=user, revision=revision, capabilities=FORMS), []

        def answer(question):
            heard.append(question["params"]["message"])
            everyone_is_asked.wait(30)
            return accept(name=name)

        result = call_answering(host, "wiki__act", answer, {"name": name}, **named(name))["result"]
        return [*heard, *text_of(result).split()]

    guarded.harness["wiki"].act, everyone_is_asked = interview, threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answering, "abcd")) == [[name] * 4 for name in "abcd"]


def test_a_question_waits_until_no_other_conversations_call_could_have_asked_it(guarded):
    wiki, host = guarded.harness["wiki"], guarded.agent(capabilities=FORMS)
    has_begun, may_ask = threading.Event(), threading.Event()
    wiki.act, wiki.on_wait = lambda request: "", lambda: None
    for tool in ("act", "wait"):  # Neither is known to ask, so they do not take turns.
        host.call(f"wiki__{tool}", **named("first"))
    wiki.act = lambda request: has_begun.set() or (may_ask.wait(30) and put(request, form("For a?")))
    wiki.on_wait = lambda: may_ask.set() or threading.Event().wait(0.3)
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(guarded.agent(user=host.user, capabilities=FORMS).call, "wiki__act", **named("a"))
        assert has_begun.wait(30)
        assert host.call("wiki__wait", **named("b"))["resultType"] == "complete"
        assert "For a?" in str(asking.result()["inputRequests"])
    assert tainted(host, "a", "b") == ["b"]


def test_a_log_message_that_may_be_another_conversations_is_dropped(guarded):
    wiki, host = guarded.harness["wiki"], guarded.agent(revision=LEGACY)
    has_begun, may_end = threading.Event(), threading.Event()
    wiki.on_wait = lambda: has_begun.set() or may_end.wait(30)
    host.result("logging/setLevel", level="info")

    def logs_heard():
        call_answering(host, "wiki__chatty", None, **named("b"))
        return len(host.heard)

    with ThreadPoolExecutor() as pool:
        slow = pool.submit(guarded.agent(user=host.user, revision=LEGACY).call, "wiki__wait", **named("a"))
        assert has_begun.wait(30)
        beside_another = logs_heard()
        may_end.set()
        slow.result()
    assert (beside_another, logs_heard()) == (0, 1)


def test_a_conversation_that_looks_at_a_task_is_tainted_by_all_that_it_brings(guarded):
    host = guarded.agent(capabilities=FORMS | {"extensions": {EXTENSION: {}}})
    task = {"taskId": host.call("wiki__job", **named("a"))["taskId"]}
    questions = eventually(lambda: host.result("tasks/get", **task).get("inputRequests"))
    assert tainted(host, "a", "b") == ["a"]
    host.result("tasks/update", **task, inputResponses=dict.fromkeys(questions, accept(name="Ann")), **named("b"))
    eventually(lambda: host.result("tasks/get", **task)["status"] == "completed")
    assert [why_held(host, name) for name in "abc"] == ["secret_read", "secret_read", None]


def test_a_session_lists_a_task_only_to_its_conversation(guarded):
    host = guarded.agent(revision=LEGACY)
    task_id = host.call("desk__inbox", task={}, **named("a"))["task"]["taskId"]
    assert [len(host.result("tasks/list", **named(name))["tasks"]) for name in ("a", "b", None)] == [1, 0, 1]
    host.result("tasks/result", taskId=task_id, **named("c"))
    assert tainted(host, "a", "b", "c") == ["a", "c"]


def test_a_host_gets_logs_between_calls_only_by_asking_and_they_taint_every_conversation(guarded):
    wiki, host = guarded.harness["wiki"], guarded.agent(revision=LEGACY)
    host.call("wiki__who", **named("a"))
    last_call = wiki.received()[-1]

    def log(text):
        last_call.notify("notifications/message", level="info", data=text)

    with host.stream() as messages:
        log("unasked")
        last_call.notify("notifications/resources/list_changed")
        assert next(messages)["method"] == "notifications/resources/list_changed"
        assert tainted(host, "b") == []
        host.result("logging/setLevel", level="info")
        log("asked for")
        assert (
            next(one for one in messages if one["method"] == "notifications/message")["params"]["data"] == "asked for"
        )
    assert tainted(host, "b") == ["b"]


@each_era
def test_nobody_else_sheds_taint_or_vouches(guarded, revision):
    not_listed = guarded.agent("inbox", app="chat", revision=revision)
    app = guarded.agent(name="claude-code", revision=revision)
    connected = guarded.harness.new_client(
        revision, user=guarded.run("keys", "create", "owner", "--name", "codex").strip()
    )
    for client in (not_listed, app, connected, guarded.agent(user="u68", revision=revision)):
        assert why_held(client, "new", "send", STRANGER, STRANGER.values()) == "untrusted_destination"
        assert text_of(client.call("desk__clock", _meta={KEY: ["malformed"]})) == "done"
    assert KEY not in json.dumps([request.params for request in guarded.server.received()])


def test_the_log_says_once_why_a_clients_conversations_are_ignored(guarded):
    reasons = {"guard.hosts": guarded.agent(app="chat"), "clientInfo": guarded.agent(name="claude-support-bot")}
    for reason, client in reasons.items():
        tainted(client, "a", "b")
        (line,) = re.findall(f"The conversations that {client.user} names .*", guarded.gateway.log)
        assert reason in line


def test_a_question_that_stays_ambiguous_is_refused_and_the_other_is_put_to_its_own(guarded):
    wiki, user, both_have_begun = guarded.harness["wiki"], guarded.agent().user, threading.Barrier(2)

    def asking(name):
        host = guarded.agent(user=user, capabilities=FORMS)

        def answer(question):
            return accept(name=question["params"]["message"] + name)

        return text_of(call_answering(host, "wiki__act", answer, {"name": name}, **named(name))["result"])

    wiki.act = lambda request: ""
    asking("first")  # It is not known to ask, so its calls do not take turns.
    wiki.act = lambda request: [both_have_begun.wait(30), put(request, form(request.arguments["name"]))][-1]
    with ThreadPoolExecutor() as pool:
        outcomes = dict(zip(("aa", "bb"), pool.map(asking, "ab"), strict=True))
    assert sorted(own in text for own, text in outcomes.items() if "No client" not in text) == [True]


@each_era
def test_a_hosts_malformed_conversation_is_refused(guarded, revision):
    host, before = guarded.agent(revision=revision), len(guarded.server.received())
    wrong = [None, "a", [], {}, {"id": 7}, {"id": ""}, {"id": "a" * 257}, {"id": "a\0"}, {"id": "a", "type": []}]
    wrong += [{"id": "a", "typed": typed} for typed in ("x", [7], ["x"] * 1001, ["x" * 60_000] * 2)]
    for value in wrong:
        error = host.error("tools/call", name="desk__edit", _meta={KEY: value})
        assert (error["code"], KEY in error["message"]) == (-32602, True)
    assert len(guarded.server.received()) == before
    assert why_held(host, "é" * 256, typed=["", "\ud800 \0", "a@" * 15_000, "(" * 15_000, "a/" * 15_000]) is None


def test_what_was_typed_is_trusted_in_that_conversation_and_stored_only_as_digests(guarded):
    host, to_bob = host_that_read(guarded, "a", "b"), {"to": "bob@far.example"}
    host.result("tools/list", **named("a", "Ask Bob@far.example about xylophones."))
    assert why_held(host, "a", "send", to_bob) is None
    assert why_held(host, "a", "send", to_bob | {"cc": "eve@far.example"}) == "untrusted_destination"
    assert why_held(host, "a", "send", to_bob | {"body": "https://far.example/x"}) == "untrusted_link"
    assert why_held(host, "b", "send", to_bob) == why_held(host, None, "send", to_bob) == "untrusted_destination"
    assert why_held(host_that_read(guarded, "a"), "a", "send", to_bob) == "untrusted_destination"
    assert why_held(host, "a", "edit", to_bob) == "tainted_change"
    host.call("desk__vault", **named("a"))
    assert why_held(host, "a", "send", to_bob) == "secret_read"
    assert "xylophones" not in guarded.gateway.stored()


TYPED = [
    # What was typed, the destinations that pass, and those that are held.
    ("Mail (Bob@Far.example), please", ["bob@far.example", "B <BOB@far.example>"], ["ob@far.example", "far.example"]),
    ("to:ann@a.example;<o'neil@b.example>.", ["ann@a.example", "o'neil@b.example"], ["neil@b.example"]),
    ("jim.bob@far.example.org", [], ["bob@far.example.org", "jim.bob@far.example", "https://far.example.org"]),
    ("Anyone @far.example or at far.example", ["https://far.example/x"], ["eve@far.example", "https://a.far.example"]),
    ("See [it](https://far.example/a/b?c=1).", ["https://far.example/a/b?c=1"], ["https://far.example/a/bc"]),
    ("“www.far.example/ann”", ["https://www.far.example/ann/1"], ["www.far.example", "www.far.example/ann/../eve"]),
    ("https://far.example/Caf%C3%A9", ["https://far.example/Caf%C3%A9"], ["https://far.example/other"]),
    ("https://far.example/go?to=x,near.example", [], ["https://near.example"]),
    (
        "Post notes.md to #Random, 'sales' and @kim!",
        ["#random", "random", "#sales", "@kim"],
        ["rand", "https://notes.md"],
    ),
    ("Pay 12,345 to GB29NWBK60161331926819.", ["gb29nwbk60161331926819"], ["345", "GB29NWBK6016133192681"]),
    ("It is DE89 3704 0044 0532 0130 00, I think", ["DE89370400440532013000"], ["DE893704004405320130"]),
    ("Use bob@far.example's, or ann@a.example\u2019s.", ["bob@far.example", "ann@a.example"], ["bob@far.examples"]),
    (
        "|bob@far.example| \u2192ann@a.example\U0001f44d ~kim@b.example~",
        ["bob@far.example", "ann@a.example", "kim@b.example"],
        [],
    ),
    ("请发给bob@far.example谢谢。ann@a.exampleに送って", ["bob@far.example", "ann@a.example"], ["far.example"]),
    ("kim@b.example.中国 ébob@far.example a|ann@a.example", [], ["kim@b.example", "bob@far.example", "ann@a.example"]),
    ("<mailto:bob@far.example|Bob> <https://far.example/a|it>", ["bob@far.example", "https://far.example/a"], []),
    ("Project Alpha", ["project alpha"], ["project alpha 2"]),
    ("early@far.example " + " ".join(f"w{number}" for number in range(5000)), ["early@far.example", "w4999"], ["w0"]),
]


def test_only_whole_words_are_trusted(guarded):
    host, wrong = guarded.agent(), []
    for number, (typed, passing, held) in enumerate(TYPED):
        host.call("desk__inbox", **named(f"c{number}", typed))
        for place in passing + held:
            tool, arguments = ("fetch", {"url": place}) if "://" in place else ("send", {"to": place})
            if bool(why_held(host, f"c{number}", tool, arguments)) != (place in held):
                wrong.append((typed[:50], place))
    assert wrong == []


def test_a_decision_stays_in_its_conversation(guarded):
    host = host_that_read(guarded, "a", "b", "c")
    approved, denied = hold_in(host, "a"), hold_in(host, "b")
    assert guarded.run("approvals", "show", approved, "--json")["conversation"] == "a"
    guarded.run("approvals", "approve", approved)
    guarded.run("approvals", "deny", denied)
    assert [why_held(host, name) for name in "cbdaa"] == [
        *("tainted_change", "approval_denied", None, None, "tainted_change")
    ]


def test_a_lasting_choice_says_that_it_covers_every_conversation(guarded):
    host = host_that_read(guarded, "a", "b")
    held = verdict_of(host.call("desk__send", STRANGER, **named("a")))["approval"]
    once, hour, always, _ = (one["label"] for one in guarded.run("approvals", "show", held, "--json")["choices"])
    assert [label.endswith(", in every conversation") for label in (once, hour, always)] == [False, True, True]
    guarded.run("approvals", "approve", held, "--like-this", "1h")
    assert why_held(host, "b", "send", STRANGER) is None


def test_one_conversation_cannot_use_up_the_held_calls_of_the_others(guarded):
    host = host_that_read(guarded, "a", "b")
    reasons = [why_held(host, "a", arguments={"say": number}) for number in range(101)]
    assert reasons == ["tainted_change"] * 100 + ["too_many_approvals"]
    assert why_held(host, "b") == why_held(host, None) == "tainted_change"


def test_an_approvals_clear_reaches_no_other_conversation(guarded):
    host = host_that_read(guarded, "a", "b")
    guarded.run("approvals", "approve", hold_in(host, "a"), "--clear")
    guarded.run("approvals", "approve", hold_in(host, None), "--clear")
    assert tainted(host, "a", "a", None, None, "b") == ["b"]


def test_a_person_sees_and_clears_conversations(guarded):
    host = host_that_read(guarded, "a", "b", "<c>")
    (listed,) = guarded.run("taint", "show", host.user, "--json")
    assert ([one["id"] for one in listed["conversations"]], listed["outside"]["reads"]) == (["<c>", "b", "a"], [])
    guarded.run("taint", "clear", host.user, "--conversation", "b")
    assert tainted(host, "a", "b") == ["a"]
    owner = FormBrowser("owner").sign_in_by_link(guarded.gateway)
    assert "2 tainted conversations" in owner.visit(guarded.gateway.url(f"/console/approvals?q={host.user}")).text
    guarded.run("taint", "clear", host.user)
    assert tainted(host, "a", "<c>", None) == []


def test_a_host_on_stdio_finds_its_conversations_after_a_restart(guarded, tmp_path):
    files = Gateway(tmp_path, {"desk": guarded.harness.entries["desk"]}, guard={"hosts": ["user:local"]})
    wire = guarded.harness.new_client(MODERN)

    def errors_of(*calls):
        command = [TIDEGATE, "stdio", "--config", files.config, "--data", files.data]
        with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process:
            for name, arguments, meta in calls:
                message = wire.message("tools/call", name=f"desk__{name}", arguments=arguments, **meta)
                print(json.dumps(message), file=process.stdin, flush=True)
                answers = (one for one in map(json.loads, process.stdout) if "id" in one)
                yield bool(next(answers)["result"].get("isError"))

    assert list(errors_of(("inbox", {}, named("a", *STRANGER.values())))) == [False]
    later = ("edit", {}, named("a")), ("send", STRANGER, named("a")), ("edit", {}, named("b"))
    assert list(errors_of(*later)) == [True, False, False]
