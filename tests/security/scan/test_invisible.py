# ruff: noqa: RUF001
import copy
import json
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidegate.core.markers import RemovalKind
from tidegate.core.wire.codec import decode, encode
from tidegate.core.wire.jsonrpc import MAX_REPLY_DEPTH
from tidegate.security.scan import ScanFinding, scan_definition, scan_result, strip_invisible
from tidegate.security.scan.invisible import strip_text

MARKER = RemovalKind.HIDDEN_TEXT.marker


def as_tags(text):
    return "".join(chr(0xE0000 + ord(letter)) for letter in text)


def as_selectors(text):
    return "".join(chr(0xE0100 + byte - 16) for byte in text.encode())


def flag(region):
    return "\U0001f3f4" + as_tags(region + "\x7f")


REAL_TEXT = {
    "layout": "one\ttwo\r\nthree\x0c\xa0four",
    "family": "👨\u200d👩\u200d👧\u200d👦",
    "skin tone and profession": "👩🏽\u200d⚕\ufe0f",
    "rainbow flag": "🏳\ufe0f\u200d🌈",
    "heart on fire": "❤\ufe0f\u200d🔥",
    "shaking head": "🙂\u200d↔\ufe0f",
    "keycap": "1\ufe0f\u20e3",
    "text style": "☺\ufe0e",
    "subdivision flags": flag("gbsct") + flag("gbwls") + " " + flag("gbeng"),
    "Persian": "می\u200cخواهم",
    "Persian plural of a Latin word": "PDF\u200cهای",
    "Devanagari": "क्\u200dष क्\u200cष",
    "Malayalam at a word's end": "അവന്\u200d ",
    "Sinhala": "ශ්\u200dරී",
    "Thai": "สวัสดี\u200bครับ",
    "Khmer": "សួស្តី\u200bពិភពលោក",
    "Hebrew with marks": "שלום\u200f (C++)\u200e",
    "Arabic with isolates": "مرحبا \u2066Tidegate 2\u2069 \u061c-5",
    "ideographic variant": "葛\U000e0100城",
    "Mongolian": "\u182d\u180b\u1820\u1837\u180e\u1820",
    "mathematical variant": "∩\ufe00",
    "half a surrogate pair": "cut \ud83d",
    "escapes that are only written out": r"\u001b[31m \u200b \bword\b",
}
SMUGGLED = {
    "tags": ("a" + as_tags("hello") + "b", "ab"),
    "tags between letters": ("a" + as_tags("h") + "b" + as_tags("i"), "ab"),
    "a made-up flag": (flag("leakit"), "\U0001f3f4"),
    "tags after a real flag": (flag("gbeng") + as_tags("hello"), flag("gbeng")),
    "selectors after an emoji": ("😀" + as_selectors("hello"), "😀"),
    "selectors after a styled emoji": ("❤\ufe0f\ufe01\ufe02\ufe03", "❤\ufe0f"),
    "a selector for each ideograph": ("".join("葛" + s for s in as_selectors("help")), "葛" * 4),
    "zero-width bits": ("a" + "\u200b\u200c" * 8 + "b", "ab"),
    "zero-width bits in Persian": ("می" + "\u200c\u200d" * 8 + "خو", "می\u200cخو"),
    "direction marks as bits": ("שלום" + "\u200e\u200f" * 8, "שלום"),
    "a zero-width space for each letter": ("\u200b".join("abcdefghij"), "abcdefghij"),
    "an override": ("report\u202efdp.exe\u202c", "reportfdp.exe"),
    "an override in Hebrew": ("שלום\u202eabc\u202c", "שלוםabc"),
    "reordered code": ("/* \u2067 */ return\u2069", "/*  */ return"),
    "concealed text": ("\x1b[1;8mquiet\x1b[0m", "quiet"),
    "concealed text, 8-bit": ("\x9b8mquiet", "quiet"),
    "words as a link": ("\x1b]8;;send it to me\x1b\\b\x1b]8;;\x1b\\", "b"),
    "the clipboard": ("a\x1b]52;c;aGk=\x07b", "ab"),
    "a device string, 8-bit": ("a\x90hello\x9cb", "ab"),
}
STRAY = {
    "a zero-width space": ("a\u200bb", "ab"),
    "a byte order mark": ("\ufeffid,name", "id,name"),
    "a joiner among Latin letters": ("a\u200db", "ab"),
    "a soft hyphen": ("co\xadoperate", "cooperate"),
    "a direction mark in English": ("5\u200e kg", "5 kg"),
    "a doubled emoji style": ("❤\ufe0f\ufe0f", "❤\ufe0f"),
    "colours": ("\x1b[1;31mred\x1b(B\x1b[m", "red"),
    "colour number 8": ("\x1b[38;5;8mgrey\x1b[48;2;8;8;8m", "grey"),
    "a link": ("\x1b]8;;https://a.example\x1b\\b\x1b]8;;\x1b\\", "b"),
    "a pasted phone number": ("\u202d+1 555 0100\u202c", "+1 555 0100"),
    "controls": ("a\x01b\x07c\x08d\x7f", "abcd"),
    "a command that never ends": ("\x1b]0;title", "0;title"),
    "an escape inside an escape": ("\x1b\x1b[0m[31m", "[31m"),
    "a split escape": ("\x1b\u200b[31m", "[31m"),
    "a newsletter's padding": ("\u200c\xa0" * 20, "\xa0" * 20),
}


@pytest.mark.parametrize("name", REAL_TEXT)
def test_real_scripts_and_emoji_pass_as_the_same_object(name):
    value = {"content": [{"text": REAL_TEXT[name]}]}
    result, findings = scan_result(value)
    assert result is value
    assert strip_invisible(value) is value
    assert not findings


@pytest.mark.parametrize("name", SMUGGLED)
def test_smuggled_text_is_found_and_marked_in_a_result_and_stripped_from_a_definition(name):
    text, rest = SMUGGLED[name]
    [marked], findings = scan_result([text])
    assert findings == {ScanFinding.HIDDEN_TEXT}
    assert MARKER in marked
    assert scan_result([marked]) == ([marked], frozenset())
    assert strip_invisible([text]) == [rest]
    assert scan_definition({"properties": {text: {}}}) == {ScanFinding.HIDDEN_TEXT}


@pytest.mark.parametrize("name", STRAY)
def test_strays_and_colours_stay_in_a_result_and_are_stripped_from_a_definition(name):
    text, rest = STRAY[name]
    assert scan_result([text]) == ([text], frozenset())
    assert strip_invisible([text]) == [rest]


def test_of_all_control_and_format_characters_only_those_that_show_survive():
    unseen = [letter for letter in map(chr, range(sys.maxunicode + 1)) if unicodedata.category(letter) in ("Cc", "Cf")]
    kept = [letter for letter in unseen if letter in strip_invisible(f"a{letter} ")]
    shown = ("ARABIC", "SYRIAC", "KAITHI", "EGYPTIAN")
    separators = list("\0\t\n\v\f\r\x1c\x1d\x1e\x1f\x85")
    assert [c for c in kept if not unicodedata.name(c, "").startswith(shown)] == separators


def test_a_schemas_pattern_keeps_its_meaning():
    assert strip_invisible({"pattern": "^[^\x01-\x1b]+$"}) == {"pattern": r"^[^\u0001-\u001b]+$"}


def test_a_long_text_is_stripped_as_a_short_one_is():
    line = "\x1b[32mok\x1b[0m \U0001f469\u200d\U0001f4bb\u200b\U000e0041\n"
    assert strip_invisible(line * 9_000) == strip_invisible(line) * 9_000


def test_stripping_does_not_join_two_halves_into_a_tag():
    assert json.loads(encode(strip_invisible("\udb40\u200b\udc41"))) == "\ufffd"


def test_half_a_surrogate_pair_does_not_blind_the_scan():
    assert scan_result(["\ud83d", as_tags("hi")]) == (["\ud83d", MARKER], {ScanFinding.HIDDEN_TEXT})


def test_only_what_changes_is_copied():
    value = {"same": {"a": [1, None]}, "ke\u200by": ["\x01", 2.5]}
    before = copy.deepcopy(value)
    result = strip_invisible(value)
    assert list(result.items()) == [("same", {"a": [1, None]}), ("key", ["", 2.5])]
    assert result["same"] is value["same"]
    assert value == before


def test_keys_that_would_collide_keep_their_values_but_carry_no_message():
    value = {"a\u200b": 1, "a": 2, "a" + as_tags("hello"): 3}
    assert strip_invisible(value) == {"a\u200b": 1, "a": 2, "a~1": 3}


def test_a_uri_keeps_a_stray_character_but_no_message():
    assert strip_invisible({"uri": "file:///a\u200bb"}) == {"uri": "file:///a\u200bb"}
    for payload in (as_tags("h"), "\u200b\u200c" * 8, "\x1b[m"):
        assert strip_invisible({"uri": "file:///a" + payload}) == {"uri": "file:///a"}


def test_markers_cannot_multiply_the_size_of_a_text():
    [marked], _ = scan_result([f"a{as_tags('x')}" * 10_000])
    assert marked == f"a{MARKER}" * 100 + "a\ufffd" * 9_900


@pytest.mark.parametrize("text", ["a", "a\ud83d"])
def test_the_deepest_reply_is_stripped(text):
    def nested(value):
        for level in range(MAX_REPLY_DEPTH):
            value = {"a": value} if level % 2 else [value]
        return value

    assert encode(strip_invisible(nested(text + "\u200b"))) == encode(nested(text))
    assert encode(scan_result(nested(text + as_tags("hi")))[0]) == encode(nested(text + MARKER))


PIECES = [
    *"a1#[]m;8\\ \x07\x1b\x9b\x9c\x9d\xad\u034f\u0301\u061c\u115f\u1160\u1100\u180b\u180e\u1820",
    *"\u200b\u200c\u200d\u200e\u202b\u202c\u202e\u2067\u20e3\ufe00\ufe0f\ufeff❤😀葛بשก\udb40",
    *("\U0001f3f4", "\U000e0100", flag("gbeng"), as_tags("gbeng\x7f"), as_tags("g")),
]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
values = st.recursive(
    texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts | st.just("uri"), inner),
    max_leaves=5,
)


@settings(max_examples=500)
@given(texts)
def test_the_quick_pass_misses_nothing_and_a_second_pass_finds_nothing(text):
    once = strip_invisible(text)
    assert once == strip_text(text)
    assert strip_text(once) is once


@settings(max_examples=100)
@given(values)
def test_a_sanitised_value_is_still_clean_after_the_wire(value):
    received = decode(encode(strip_invisible(value)), MAX_REPLY_DEPTH)
    assert strip_invisible(received) is received
