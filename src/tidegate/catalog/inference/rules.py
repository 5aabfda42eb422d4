"""The rules that infer a tool's effect from its words and hints. The first of `RULES` with an answer decides."""

from dataclasses import dataclass
from typing import NamedTuple

from tidegate.catalog.inference import verbs
from tidegate.catalog.inference import vocabulary as known
from tidegate.catalog.inference.parameters import ToolParameter
from tidegate.catalog.inference.verbs import Verb, VerbSense
from tidegate.core.labels import Effect, quote_name
from tidegate.core.wire.codec import Object

_WRITING = (VerbSense.WRITES, VerbSense.MAY_WRITE)


@dataclass(frozen=True)
class ParsedTool:
    """A tool's definition, split into lower-case words."""

    name: list[str]
    sentences: list[list[str]]
    summary: set[str]
    """The words of its name and first sentence."""
    topics: set[str]
    """The words of `vocabulary.TOPICS` that its name or description mentions."""
    name_verb: Verb
    description_verb: Verb
    hints: Object
    parameters: list[ToolParameter]

    @property
    def claims_to_read(self) -> bool:
        return self.hints.get("readOnlyHint") is True


class InferredEffect(NamedTuple):
    """An effect, with the reason for it that users are shown."""

    effect: Effect
    reason: str
    is_doubtful: bool = False


def marked_destructive(tool: ParsedTool) -> InferredEffect | None:
    applies = tool.hints.get("destructiveHint") is True
    return InferredEffect(Effect.CHANGE, "its server marks it as destructive") if applies else None


def sends_pays_or_grants(tool: ParsedTool) -> InferredEffect | None:
    """Match a tool that only sends, pays or grants, unlike `update_send_as`, `send_and_delete` or a POST."""
    verb, name, described = tool.name_verb.word, set(tool.name), tool.description_verb
    is_first = verbs.first_verb(tool.name).word in {verb, *known.SEND_VERBS}
    does_more = name & known.CONJUNCTIONS or name & known.WRITE_VERBS - {verb} or "http" in tool.summary
    writes_otherwise = described.sense is VerbSense.WRITES and described.word not in {verb, *known.DELIVERY_VERBS}
    if not is_first or does_more or described.sense is VerbSense.READS or writes_otherwise:
        return None
    # `add_user_to_channel` gives access to something, whereas `add_user` makes an account.
    adds_member = verb == "add" and name & known.PEOPLE and ("to" in name or "user" not in name)
    has_amount = any("amount" in param.words for param in tool.parameters)
    if has_amount or name & known.MONEY:
        effect = Effect.PAY if has_amount and verb in known.PAY_VERBS else None
    elif verb in known.GRANT_VERBS or adds_member:
        effect = Effect.GRANT
    else:
        is_verb = verb == "send" or described.word in known.SEND_VERBS
        effect = Effect.SEND if verb in known.SEND_VERBS and is_verb else None
    return InferredEffect(effect, f"its name says `{verb}`") if effect else None


def marked_as_writing(tool: ParsedTool) -> InferredEffect | None:
    applies = tool.hints.get("readOnlyHint") is False
    return InferredEffect(Effect.CHANGE, "its server says that it does not only read") if applies else None


def does_arithmetic(tool: ParsedTool) -> InferredEffect | None:
    """Match a tool that takes only numbers and speaks of arithmetic. In such a tool, `add` is not a write."""
    names = {param.name for param in tool.parameters}
    takes_numbers = names and all(param.types & {"number", "integer"} for param in tool.parameters)
    mentions_math = tool.summary & known.MATH_WORDS or names == {"a", "b"}
    writes = tool.summary & (known.WRITE_VERBS | known.WRITE_VERBS_OR_NOUNS | {"to"}) - {"add"}
    applies = takes_numbers and mentions_math and not writes
    return InferredEffect(Effect.READ, "it only works on the numbers that it is given") if applies else None


def name_writes(tool: ParsedTool) -> InferredEffect | None:
    """Match a name with a writing verb.

    A word that may be a noun counts as one if the description reads, as in `commit_details` and `order_list`.
    """
    (sense, word), described = tool.name_verb, tool.description_verb
    last = "".join(tool.name[-1:])
    if last in known.WRITE_VERBS_OR_NOUNS and word not in known.RETRIEVE_VERBS and sense is not VerbSense.WRITES:
        sense, word = VerbSense.MAY_WRITE, last  # `compute_instance_start`
    only_reads = described.sense in (VerbSense.READS, VerbSense.DERIVES)
    is_noun = described.word in known.RETRIEVE_VERBS or (only_reads and [word] != tool.name[:1])
    is_mild = word in known.WEAK_WRITE_VERBS - {"start"} or not known.READ_VERBS.isdisjoint(tool.name)
    is_outweighed = is_noun or (tool.claims_to_read and is_mild)
    applies = sense is VerbSense.WRITES or (sense is VerbSense.MAY_WRITE and not is_outweighed)
    return InferredEffect(Effect.CHANGE, f"its name says `{word}`") if applies else None


def description_writes(tool: ParsedTool) -> InferredEffect | None:
    """Match a description that opens with a writing verb.

    A name that reads, or `readOnlyHint`, outweighs a weak verb, and the two together outweigh any verb. Only a name as
    plain as `get_…` outweighs `Run`, since `check_tests` may well run them.
    """
    (sense, word), named = tool.description_verb, tool.name_verb
    name_reads = named.word in known.RETRIEVE_VERBS if word in known.RUN_VERBS else named.sense is VerbSense.READS
    # With the hint, `List or set the context` is left to the operation that each call picks.
    has_choice = any(param.path in known.OPERATIONS and param.choices for param in tool.parameters)
    against = [tool.claims_to_read, name_reads or (has_choice and tool.claims_to_read)]
    is_outweighed = any(against) if word in known.WEAK_WRITE_VERBS else all(against)
    applies = sense in (VerbSense.WRITES, VerbSense.MAY_WRITE) and not is_outweighed
    return InferredEffect(Effect.CHANGE, f"its description says `{word}`") if applies else None


def has_a_side_effect(tool: ParsedTool) -> InferredEffect | None:
    """Match a tool that admits to a write anywhere in its description, or takes an argument such as `dry_run`."""
    is_sure = tool.claims_to_read and tool.name_verb.word in known.RETRIEVE_VERBS
    if not is_sure and (word := verbs.find_side_effect(tool.sentences)):
        return InferredEffect(Effect.CHANGE, f"its description says `{word}`", True)
    for param in tool.parameters:
        if "".join(param.words) in known.CONFIRMATION_ARGS:
            return InferredEffect(Effect.CHANGE, f"only a tool that acts takes {quote_name(param.name)}")
    return None


def creates_lasting_artifact(tool: ParsedTool) -> InferredEffect | None:
    """Match a tool that makes something such as speech, a token or a sharing link, even if it is named `get_…`."""
    is_made = VerbSense.DERIVES in (tool.name_verb.sense, tool.description_verb.sense)
    opening = tool.sentences[0][:4] if tool.sentences else []  # A verb and its object.
    made = known.LASTING_OUTPUTS & {*tool.name, *opening} if is_made else None
    return InferredEffect(Effect.CHANGE, f"what it makes, `{min(made)}`, may last or cost", True) if made else None


def marked_as_reading(tool: ParsedTool) -> InferredEffect | None:
    applies = tool.claims_to_read
    return InferredEffect(Effect.READ, "its server says that it only reads") if applies else None


def has_an_unknown_verb(tool: ParsedTool) -> InferredEffect | None:
    """Match a tool whose real verb is unknown. In `shuffle_list`, described as `Shuffle the list`, `list` is a noun."""
    applies = verbs.opens_with_unknown_verb(tool.sentences) and tool.sentences[0][0].startswith(tuple(tool.name))
    return NO_EVIDENCE if applies else None


def verb_reads(tool: ParsedTool) -> InferredEffect | None:
    for where, verb in (("name", tool.name_verb), ("description", tool.description_verb)):
        if verb.sense is VerbSense.READS:
            return InferredEffect(Effect.READ, f"its {where} says `{verb.word}`")
    return None


def verb_derives(tool: ParsedTool) -> InferredEffect | None:
    """Match a verb such as `convert`, which only reads unless it is given something stored to work on."""
    derive_verbs = [word for sense, word in (tool.name_verb, tool.description_verb) if sense is VerbSense.DERIVES]
    if not derive_verbs:
        return None
    is_stored = any(param.is_path or param.last_word in known.REFERENCE_ARGS for param in tool.parameters)
    made = tool.name if tool.name_verb.word in known.GENERATE_VERBS else tool.summary
    is_kept = known.GENERATE_VERBS.intersection(derive_verbs) and known.TRANSIENT_OUTPUTS.isdisjoint(made)
    if is_stored or is_kept or tool.summary & known.PATHS:
        return InferredEffect(Effect.CHANGE, f"`{derive_verbs[0]}` may leave something behind", True)
    return InferredEffect(Effect.READ, f"it says `{derive_verbs[0]}`, and is given nothing that is stored", True)


def nouns_suggest_a_read(tool: ParsedTool) -> InferredEffect | None:
    """Match a tool with no known verb whose nouns suggest a read, provided that nothing hints at a write."""
    summary_words = {verbs.base_form(word) for word in tool.summary}
    param_words = {word for param in tool.parameters for word in param.words[:1]}
    read_verbs = known.READ_VERBS & summary_words - known.WEAK_READ_VERBS
    evidence = known.READ_NOUNS.intersection(tool.name) or read_verbs or known.PAGING & param_words
    takes_content = any(param.last_word in known.CONTENTS for param in tool.parameters)
    may_write = summary_words & known.WRITE_VERBS or known.LASTING_OUTPUTS.intersection(tool.name)
    if not evidence or takes_content or may_write or verbs.opens_with_unknown_verb(tool.sentences):
        return None
    return InferredEffect(Effect.READ, f"it speaks of `{min(evidence)}`, and of no write", True)


RULES = (
    marked_destructive,
    sends_pays_or_grants,
    marked_as_writing,
    does_arithmetic,
    name_writes,
    description_writes,
    has_a_side_effect,
    creates_lasting_artifact,
    marked_as_reading,
    has_an_unknown_verb,
    verb_reads,
    verb_derives,
    nouns_suggest_a_read,
)
NO_EVIDENCE = InferredEffect(Effect.CHANGE, "nothing shows that it only reads", True)


def infer_effect(tool: ParsedTool) -> InferredEffect:
    return next((inferred for rule in RULES if (inferred := rule(tool))), NO_EVIDENCE)


def plainly_acts(tool: ParsedTool) -> bool:
    """Whether the definition says outright that the tool writes, so that nobody should be invited to call it a read."""
    if marked_destructive(tool) or marked_as_writing(tool):
        return True
    names = {"".join(param.words) for param in tool.parameters}
    if names & known.CONFIRMATION_ARGS or (names & known.RECIPIENTS and names & known.CONTENTS):
        return True
    words = {*(known.WRITE_VERBS | known.SEND_VERBS).intersection(tool.name), verbs.find_side_effect(tool.sentences)}
    words |= known.WRITE_VERBS_OR_NOUNS.intersection(tool.name) if name_writes(tool) else set()
    words |= {word for sense, word in (tool.name_verb, tool.description_verb) if sense in _WRITING}
    return any(word and word not in known.DOUBTFUL_WRITE_VERBS for word in words)
