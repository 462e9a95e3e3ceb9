"""The hint for an unknown key of a statistic. The nearest valid key would often name a different measure."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

_SYNONYMS = {"riskratio": "relative_risk", "rr": "relative_risk", "or": "odds_ratio"}
_MIN_WORD_SIMILARITY = 0.75


def suggest_key(unknown_key: object, valid_keys: Iterable[str]) -> str:
    """Return a hint, which names one of `valid_keys` only if `unknown_key` is its synonym or misspelling."""
    words = re.findall(r"[^\W_]+", str(unknown_key)[:100].casefold())
    if synonym := _SYNONYMS.get("".join(words)):
        return f"that measure is written {synonym!r}"
    for key in valid_keys:
        if _is_misspelling(words, key.split("_")):
            return f"did you mean {key!r}?"
    if words[:1] in (["adjusted"], ["unadjusted"], ["crude"]):
        return "name the measure alone, and set the key 'adjusted' to true or false"
    return "it is not supported, and one measure cannot be entered as another; the manual lists the keys of dependency"


def _is_misspelling(words: list[str], key_words: list[str]) -> bool:
    if len(words) != len(key_words):
        return "".join(words) == "".join(key_words)
    pairs = zip(words, key_words, strict=True)
    return all(SequenceMatcher(None, word, key_word).ratio() >= _MIN_WORD_SIMILARITY for word, key_word in pairs)
