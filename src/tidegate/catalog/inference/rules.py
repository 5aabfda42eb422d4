"""What a tool's words and hints say that it does. The first rule with an answer decides."""

from dataclasses import dataclass
from typing import NamedTuple

from tidegate.catalog.inference import vocabulary as known
from tidegate.catalog.inference import wording
from tidegate.catalog.inference.parameters import Parameter
from tidegate.catalog.inference.wording import Sense, Verb
from tidegate.core.labels import Effect, quoted
from tidegate.wire.codec import Object


@dataclass(frozen=True)
class Tool:
    """A definition, split into lower-case words."""

    name: list[str]
    sentences: list[list[str]]
    summary: set[str]
    """The words of its name and first sentence."""
    topics: set[str]
    """Those of `known.TOPICS` that its name or description mentions."""
    name_verb: Verb
    description_verb: Verb
    hints: Object
    parameters: list[Parameter]

    @property
    def claims_to_read(self) -> bool:
        return self.hints.get("readOnlyHint") is True


class Finding(NamedTuple):
    effect: Effect
    reason: str
    is_doubtful: bool = False


def marked_destructive(tool: Tool) -> Finding | None:
    is_so = tool.hints.get("destructiveHint") is True
    return Finding(Effect.CHANGE, "its server marks it as destructive") if is_so else None


def sends_pays_or_grants(tool: Tool) -> Finding | None:
    """Only where that is all that it does: not `update_send_as`, `send_and_delete` or any POST."""
    verb, name, described = tool.name_verb.word, set(tool.name), tool.description_verb
    is_first = wording.first_verb(tool.name).word in {verb, *known.SENDING}
    does_more = name & known.JOINING or name & known.WRITING - {verb} or "http" in tool.summary
    is_described_so = described.sense is not Sense.READS and (
        described.sense is not Sense.WRITES or described.word in {verb, *known.DELIVERING}
    )
    if not is_first or does_more or not is_described_so:
        return None
    # `add_user_to_channel` gives access to something, whereas `add_user` makes an account.
    admits = verb == "add" and name & known.PEOPLE and ("to" in name or "user" not in name)
    has_amount = any("amount" in one.words for one in tool.parameters)
    if has_amount or name & known.MONEY:
        effect = Effect.PAY if has_amount and verb in known.PAYING else None
    elif verb in known.GRANTING or admits:
        effect = Effect.GRANT
    else:
        is_verb = verb == "send" or described.word in known.SENDING
        effect = Effect.SEND if verb in known.SENDING and is_verb else None
    return Finding(effect, f"its name says `{verb}`") if effect else None


def marked_as_writing(tool: Tool) -> Finding | None:
    is_so = tool.hints.get("readOnlyHint") is False
    return Finding(Effect.CHANGE, "its server says that it does not only read") if is_so else None


def does_arithmetic(tool: Tool) -> Finding | None:
    """It takes only numbers, and speaks of them as such. There, `add` is no write."""
    names = {one.name for one in tool.parameters}
    takes_numbers = names and all(one.types & {"number", "integer"} for one in tool.parameters)
    is_about_them = tool.summary & known.MATHEMATICS or names == {"a", "b"}
    writes = tool.summary & (known.WRITING | known.WRITING_OR_NOUN | {"to"}) - {"add"}
    is_so = takes_numbers and is_about_them and not writes
    return Finding(Effect.READ, "it only works on the numbers that it is given") if is_so else None


def name_writes(tool: Tool) -> Finding | None:
    """A word that may be a noun is one if the description reads: `commit_details`, `order_list`."""
    (sense, word), described = tool.name_verb, tool.description_verb
    last = "".join(tool.name[-1:])
    if last in known.WRITING_OR_NOUN and word not in known.RETRIEVING and sense is not Sense.WRITES:
        sense, word = Sense.MAY_WRITE, last  # `compute_instance_start`
    is_noun = described.word in known.RETRIEVING or (
        described.sense in (Sense.READS, Sense.DERIVES) and [word] != tool.name[:1]
    )
    is_mild = word in known.MILD - {"start"} or not known.READING.isdisjoint(tool.name)
    is_outweighed = is_noun or (tool.claims_to_read and is_mild)
    is_so = sense is Sense.WRITES or (sense is Sense.MAY_WRITE and not is_outweighed)
    return Finding(Effect.CHANGE, f"its name says `{word}`") if is_so else None


def description_writes(tool: Tool) -> Finding | None:
    """A name that reads, or the hint, outweighs a mild verb. Together they outweigh any.

    `Run` needs a name as plain as `get_…`, since `check_tests` may well run them.
    """
    (sense, word), named = tool.description_verb, tool.name_verb
    name_reads = (
        named.word in known.RETRIEVING if word in known.RUNNING else named.sense is Sense.READS
    )
    # With the hint, `List or set the context` is left to the operation that each call picks.
    has_choice = any(one.path in known.OPERATIONS and one.choices for one in tool.parameters)
    against = [tool.claims_to_read, name_reads or (has_choice and tool.claims_to_read)]
    is_outweighed = any(against) if word in known.MILD else all(against)
    is_so = sense in (Sense.WRITES, Sense.MAY_WRITE) and not is_outweighed
    return Finding(Effect.CHANGE, f"its description says `{word}`") if is_so else None


def has_a_side_effect(tool: Tool) -> Finding | None:
    is_sure = tool.claims_to_read and tool.name_verb.word in known.RETRIEVING
    if not is_sure and (word := wording.side_effect_in(tool.sentences)):
        return Finding(Effect.CHANGE, f"its description says `{word}`", True)
    for one in tool.parameters:
        if "".join(one.words) in known.PRECAUTIONS:
            return Finding(Effect.CHANGE, f"only a tool that acts takes {quoted(one.name)}")
    return None


def makes_something_lasting(tool: Tool) -> Finding | None:
    """Such as speech, a token or a link that gives access, even if it is named `get_…`."""
    is_made = Sense.DERIVES in (tool.name_verb.sense, tool.description_verb.sense)
    opening = tool.sentences[0][:4] if tool.sentences else []  # A verb and its object.
    made = known.LASTING & {*tool.name, *opening} if is_made else None
    return (
        Finding(Effect.CHANGE, f"what it makes, `{min(made)}`, may last or cost", True)
        if made
        else None
    )


def marked_as_reading(tool: Tool) -> Finding | None:
    is_so = tool.claims_to_read
    return Finding(Effect.READ, "its server says that it only reads") if is_so else None


def has_an_unknown_verb(tool: Tool) -> Finding | None:
    """In `shuffle_list`, described as `Shuffle the list`, the known word is a noun."""
    is_so = wording.opens_with_unknown_verb(tool.sentences) and tool.sentences[0][0].startswith(
        tuple(tool.name)
    )
    return NO_EVIDENCE if is_so else None


def verb_reads(tool: Tool) -> Finding | None:
    for where, verb in (("name", tool.name_verb), ("description", tool.description_verb)):
        if verb.sense is Sense.READS:
            return Finding(Effect.READ, f"its {where} says `{verb.word}`")
    return None


def verb_derives(tool: Tool) -> Finding | None:
    """A verb such as `convert` only reads, unless it is given something stored to work on."""
    verbs = [
        word for sense, word in (tool.name_verb, tool.description_verb) if sense is Sense.DERIVES
    ]
    if not verbs:
        return None
    is_stored = any(one.is_path or one.last_word in known.REFERENCES for one in tool.parameters)
    made = tool.name if tool.name_verb.word in known.GENERATING else tool.summary
    is_kept = known.GENERATING.intersection(verbs) and known.TRANSIENT.isdisjoint(made)
    if is_stored or is_kept or tool.summary & known.PATHS:
        return Finding(Effect.CHANGE, f"`{verbs[0]}` may leave something behind", True)
    return Finding(Effect.READ, f"it says `{verbs[0]}`, and is given nothing that is stored", True)


def nouns_suggest_a_read(tool: Tool) -> Finding | None:
    """With no verb to go by, nothing else may so much as hint at a write."""
    said = {wording.base_of(word) for word in tool.summary}
    taken = {word for one in tool.parameters for word in one.words[:1]}
    evidence = (
        known.INFORMATION.intersection(tool.name)
        or known.READING & said - known.INCIDENTAL
        or known.PAGING & taken
    )
    takes_content = any(one.last_word in known.CONTENTS for one in tool.parameters)
    may_write = (
        said & known.WRITING
        or known.LASTING.intersection(tool.name)
        or wording.opens_with_unknown_verb(tool.sentences)
    )
    if not evidence or takes_content or may_write:
        return None
    return Finding(Effect.READ, f"it speaks of `{min(evidence)}`, and of no write", True)


RULES = (
    marked_destructive,
    sends_pays_or_grants,
    marked_as_writing,
    does_arithmetic,
    name_writes,
    description_writes,
    has_a_side_effect,
    makes_something_lasting,
    marked_as_reading,
    has_an_unknown_verb,
    verb_reads,
    verb_derives,
    nouns_suggest_a_read,
)
NO_EVIDENCE = Finding(Effect.CHANGE, "nothing shows that it only reads", True)


def finding_for(tool: Tool) -> Finding:
    return next((finding for rule in RULES if (finding := rule(tool))), NO_EVIDENCE)
