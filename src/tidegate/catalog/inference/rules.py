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
    """The facts of a definition."""

    name: list[str]
    sentences: list[list[str]]
    named: Verb
    described: Verb
    hints: Object
    parameters: list[Parameter]
    configured: frozenset[str]
    """The arguments that the config names in `destinations`."""

    @property
    def summary(self) -> set[str]:
        """The words of its name and first sentence."""
        return {*self.name, *(self.sentences[0] if self.sentences else ())}

    @property
    def claims_to_read(self) -> bool:
        return self.hints.get("readOnlyHint") is True


class Finding(NamedTuple):
    effect: Effect
    reason: str
    is_doubtful: bool = False


def destroys_by_its_hint(tool: Tool) -> Finding | None:
    is_so = tool.hints.get("destructiveHint") is True
    return Finding(Effect.CHANGE, "its server marks it as destructive") if is_so else None


def delivers(tool: Tool) -> Finding | None:
    """Only where that is all that it does: not `update_send_as`, `send_and_delete` or any POST."""
    verb, name = tool.named.word, set(tool.name)
    is_first = wording.first_verb(tool.name).word in {verb, *known.SENDING}
    does_more = name & known.JOINING or name & known.WRITING - {verb} or "http" in tool.summary
    is_described_so = tool.described.sense is not Sense.READS and (
        tool.described.sense is not Sense.WRITES or tool.described.word in {verb, *known.DELIVERING}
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
        is_verb = verb == "send" or tool.described.word in known.SENDING
        effect = Effect.SEND if verb in known.SENDING and is_verb else None
    return Finding(effect, f"its name says `{verb}`") if effect else None


def writes_by_its_hint(tool: Tool) -> Finding | None:
    is_so = tool.hints.get("readOnlyHint") is False
    return Finding(Effect.CHANGE, "its server says that it does not only read") if is_so else None


def adds_numbers(tool: Tool) -> Finding | None:
    are_numbers = all(one.types & {"number", "integer"} for one in tool.parameters)
    is_sum = {*tool.name} <= {"add", "two", "numbers", "integers", "tool"} and "add" in tool.name
    is_so = is_sum and are_numbers and len(tool.parameters) > 1
    return Finding(Effect.READ, "it only adds numbers") if is_so else None


def writes_by_its_name(tool: Tool) -> Finding | None:
    """A word that may be a noun is one if the description reads: `commit_details`, `order_list`."""
    (sense, word), described = tool.named, tool.described
    last = "".join(tool.name[-1:])
    if last in known.WRITING_OR_NOUN and word not in known.RETRIEVING and sense is not Sense.WRITES:
        sense, word = Sense.MAY_WRITE, last  # `compute_instance_start`
    if sense is Sense.MAY_WRITE:
        may_be_noun = tool.name[0] != word or not known.READING.isdisjoint(tool.name)
        is_noun = described.word in known.RETRIEVING or (
            may_be_noun and described.sense in (Sense.READS, Sense.DERIVES)
        )
        is_outweighed = is_noun or (tool.claims_to_read and (may_be_noun or word in known.MILD))
        sense = Sense.UNKNOWN if is_outweighed else Sense.WRITES
    return Finding(Effect.CHANGE, f"its name says `{word}`") if sense is Sense.WRITES else None


def only_thinks(tool: Tool) -> Finding | None:
    is_so = tool.summary & known.THINKING and tool.described.word in ("", "apply")
    return Finding(Effect.READ, "it is an aid to thinking", True) if is_so else None


def writes_by_its_description(tool: Tool) -> Finding | None:
    """A name that reads, or the hint, outweighs a mild verb. Together they outweigh any."""
    sense, word = tool.described
    against = [tool.claims_to_read, tool.named.sense is Sense.READS]
    is_outweighed = any(against) if word in known.MILD else all(against)
    is_so = sense in (Sense.WRITES, Sense.MAY_WRITE) and not is_outweighed
    return Finding(Effect.CHANGE, f"its description says `{word}`") if is_so else None


def takes_precautions(tool: Tool) -> Finding | None:
    for one in tool.parameters:
        if "".join(one.words) in known.PRECAUTIONS:
            return Finding(Effect.CHANGE, f"only a tool that acts takes {quoted(one.name)}")
    return None


def reads_by_its_hint(tool: Tool) -> Finding | None:
    is_so = tool.claims_to_read
    return Finding(Effect.READ, "its server says that it only reads") if is_so else None


def has_a_side_effect(tool: Tool) -> Finding | None:
    word = wording.side_effect_in(tool.sentences)
    return Finding(Effect.CHANGE, f"its description says `{word}`", True) if word else None


def has_an_unknown_verb(tool: Tool) -> Finding | None:
    """In `shuffle_list`, described as `Shuffle the list`, the known word is a noun."""
    is_so = wording.opens_with_unknown_verb(tool.sentences) and tool.sentences[0][0].startswith(
        tuple(tool.name)
    )
    return NO_EVIDENCE if is_so else None


def reads_by_its_verb(tool: Tool) -> Finding | None:
    for where, verb in (("name", tool.named), ("description", tool.described)):
        if verb.sense is Sense.READS:
            return Finding(Effect.READ, f"its {where} says `{verb.word}`")
    return None


def derives(tool: Tool) -> Finding | None:
    verbs = [word for sense, word in (tool.named, tool.described) if sense is Sense.DERIVES]
    if not verbs or tool.named.word in known.GIVING:
        return None
    is_stored = known.LASTING.intersection(tool.name) or any(
        one.is_path or known.REFERENCES.intersection(one.words[-1:]) for one in tool.parameters
    )
    made = tool.name if tool.named.word in known.GENERATING else tool.summary
    is_kept = known.GENERATING.intersection(verbs) and known.TRANSIENT.isdisjoint(made)
    if is_stored or is_kept or tool.summary & known.PATHS:
        return Finding(Effect.CHANGE, f"`{verbs[0]}` may leave something behind", True)
    return Finding(Effect.READ, f"it says `{verbs[0]}`, and is given nothing that is stored", True)


def reads_by_a_noun(tool: Tool) -> Finding | None:
    """With no verb to go by, nothing else may so much as hint at a write."""
    said = {wording.base_of(word) for word in tool.summary}
    taken = {word for one in tool.parameters for word in one.words[:1]}
    evidence = known.INFORMATION & {*tool.name} or known.READING & said or known.PAGING & taken
    takes_content = any(known.CONTENTS.intersection(one.words[-1:]) for one in tool.parameters)
    may_write = said & known.WRITING or wording.opens_with_unknown_verb(tool.sentences)
    if not evidence or takes_content or may_write:
        return None
    return Finding(Effect.READ, f"it speaks of `{min(evidence)}`, and of no write", True)


RULES = (
    destroys_by_its_hint,
    delivers,
    writes_by_its_hint,
    adds_numbers,
    writes_by_its_name,
    only_thinks,
    writes_by_its_description,
    takes_precautions,
    reads_by_its_hint,
    has_a_side_effect,
    has_an_unknown_verb,
    reads_by_its_verb,
    derives,
    reads_by_a_noun,
)
NO_EVIDENCE = Finding(Effect.CHANGE, "nothing shows that it only reads", True)


def finding_for(tool: Tool) -> Finding:
    return next((finding for rule in RULES if (finding := rule(tool))), NO_EVIDENCE)
