"""What people call their columns, compared without case, spaces or punctuation."""

import re

TEXT_PAIRS = (
    ("text", "textpair"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("1string", "2string"),
    ("texta", "textb"),
    ("text1", "text2"),
    ("question", "sentence"),
)
TEXTS = frozenset(
    {"text", "texts", "review", "reviews", "reviewtext", "reviewbody", "sentence", "content"}
    | {"body", "comment", "comments", "message", "tweet", "description", "document", "feedback"}
)
LABELS = frozenset({"label", "labels", "goldlabel", "class", "isduplicate"})
# A file of unlabelled texts may well have one of these for another purpose.
LIKELY_LABELS = frozenset(
    {"sentiment", "category", "polarity", "intent", "topic", "target", "rating", "stars", "quality"}
)
USUAL_CLASSES = frozenset({"pos", "neg", "positive", "negative", "neutral", "spam", "ham"})
KNOWN = TEXTS | LABELS | LIKELY_LABELS | {name for pair in TEXT_PAIRS for name in pair}


def name_key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def word_count(text: str) -> float:
    """Scripts without spaces (Thai, Chinese, Japanese) count a word for two characters."""
    return len(text.split()) + len(re.findall("[\u0e00-\u0eff\u3040-\u9fff]", text)) / 2
