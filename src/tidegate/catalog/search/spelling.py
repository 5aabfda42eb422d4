"""Partial and fuzzy matching of terms.

Each comparison involves only two words, so a hidden tool's words change nothing for the other tools.
"""

from collections import defaultdict

_MIN_PARTIAL_LENGTH = 4
_MIN_TYPO_LENGTH = 5

_PARTIAL_WEIGHT = 0.45
_TYPO_WEIGHT = 0.6


class TrigramIndex:
    """An index of terms by their three-letter pieces, for finding those that are spelled like another."""

    def __init__(self) -> None:
        self._by_trigram: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, term: str) -> None:
        """Index a term. Call this only once for each."""
        if len(term) >= _MIN_PARTIAL_LENGTH and term.isalpha():
            for trigram in {term[start : start + 3] for start in range(len(term) - 2)}:
                self._by_trigram[trigram].append(term)

    def partial_matches(self, term: str) -> dict[str, float]:
        """Return the terms that contain this one or are a prefix of it, each with its weight."""
        if len(term) < _MIN_PARTIAL_LENGTH:
            return {}
        candidates = self._by_trigram.get(term[:3], [])
        return {other: _PARTIAL_WEIGHT for other in candidates if _contains_word(other, term) or term.startswith(other)}

    def fuzzy_matches(self, term: str) -> dict[str, float]:
        """Return weighted guesses for a term that no tool has: it may be mistyped, or be two words run together."""
        if len(term) < _MIN_TYPO_LENGTH:
            return {}
        guesses = {}
        for other in self._by_trigram.get(term[:3], []) + self._by_trigram.get(term[-3:], []):
            if abs(len(other) - len(term)) <= 1 and _is_one_edit_apart(term, other):
                guesses[other] = _TYPO_WEIGHT
            elif _contains_word(term, other):
                guesses[other] = _PARTIAL_WEIGHT
        return guesses


def _contains_word(whole: str, part: str) -> bool:
    """Return whether `part` is a word within `whole`, as `quality` is in `airqualityforecast`.

    With only a letter or two before it, it is probably a different word.
    """
    # The stemmer has made a last y into an i.
    if len(part) > _MIN_PARTIAL_LENGTH:
        part = part.removesuffix("i")
    return whole.startswith(part) or part in whole[3:]


def _is_one_edit_apart(word: str, other: str) -> bool:
    """Return whether the words differ by one letter added, dropped or changed, or by two swapped."""
    pairs = enumerate(zip(word, other, strict=False))
    same = next((index for index, (a, b) in pairs if a != b), min(len(word), len(other)))
    word, other = word[same:], other[same:]
    swapped = word[1::-1] + word[2:]
    return word[1:] in (other, other[1:]) or other[1:] == word or swapped == other
