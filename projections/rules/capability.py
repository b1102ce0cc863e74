"""What kind of thing an endpoint sells, by whole words in its name, description and path."""

from string import ascii_lowercase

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

_ONLY_LETTERS = bytes(code if chr(code) in ascii_lowercase else ord(" ") for code in range(256))
_SETS = {capability: frozenset(words.encode().split()) for capability, words in KEYWORDS.items()}


def capability_of(*texts: str) -> str:
    """The capability with the most distinct keywords. A tie goes to the one listed first."""
    words = set(" ".join(texts).lower().encode(errors="replace").translate(_ONLY_LETTERS).split())
    best, most = OTHER, 0
    for capability, keywords in _SETS.items():
        if (found := len(words & keywords)) > most:
            best, most = capability, found
    return best
