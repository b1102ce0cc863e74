"""What kind of thing an endpoint sells, by whole words in its name, description and path."""

import re

OTHER = "other"
KEYWORDS = {
    "search": "search searches crawl crawler scrape scraper scraping serp browse research",
    "inference": "llm gpt chat completion completions inference embedding embeddings agent swarm "
    "copilot assistant summarize summarise translate translation classify prompt",
    "data": "data price prices quote quotes market markets weather news feed analytics stats "
    "token tokens balance rates forecast geocode trending sentiment",
    "media": "image images video videos audio music speech voice photo tts transcribe "
    "transcription screenshot pdf",
    "infra": "rpc storage ipfs proxy compute hosting dns email sms webhook deploy sandbox upload",
}
CAPABILITIES = (*KEYWORDS, OTHER)

_WORD = re.compile(r"[a-z]+")
_SETS = {capability: frozenset(words.split()) for capability, words in KEYWORDS.items()}


def capability_of(*texts: str) -> str:
    """The capability with the most distinct keywords. A tie goes to the one listed first."""
    words = set(_WORD.findall(" ".join(texts).lower()))
    best, most = OTHER, 0
    for capability, keywords in _SETS.items():
        if (found := len(words & keywords)) > most:
            best, most = capability, found
    return best
