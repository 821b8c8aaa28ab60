"""Keeps what a library said out of the sentence that a reader sees first."""

from __future__ import annotations

import re

from trtlab.result import Result

_SENTENCE_END = re.compile(r"(?<=[.:]) ")


def split_summary(result: Result) -> tuple[str, list[str]]:
    """Returns the summary in trtlab's own words, and the messages that it quotes between them."""
    rest, quotes = result.summary, []
    for sentence in filter(None, _SENTENCE_END.split(result.own_words.summary)):
        quote, found, rest = rest.partition(sentence)
        if not found:  # the summary was changed by itself
            return result.summary, []
        quotes.append(quote)
    return result.own_words.summary, [quote.strip() for quote in [*quotes, rest] if quote.strip()]
