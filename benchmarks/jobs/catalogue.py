"""Lists the jobs: where their texts come from, whose they are, and how many are kept."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from benchmarks.jobs import readers
from benchmarks.jobs.cleaning import EMAIL, LONG_NUMBER, USER_NAME, Cleaning, Size
from benchmarks.jobs.download import Downloads
from dadee_jax.data.examples import Example


class Credit(NamedTuple):
    """The texts and the labels are these authors' work."""

    title: str
    authors: str
    licence: str


class Side(NamedTuple):
    credit: Credit
    read: Callable[[Downloads], Iterable[Example]]
    size: Size = None


class Job(NamedTuple):
    about: str
    source: Side
    target: Side
    cleaning: Cleaning
    multi_label: bool = False


_SMS = Credit("SMS Spam Collection", "Almeida, Gómez Hidalgo and Yamakami 2011", "CC BY 4.0")
_YOUTUBE = Credit("YouTube Spam Collection", "Alberto, Lochter and Almeida 2015", "CC BY 4.0")
_CLINC = Credit("CLINC150", "Larson et al. 2019", "CC BY 3.0")
_HWU = Credit("HWU64", "Liu, Eshghi, Swietojanski and Rieser 2019", "CC BY 4.0")
_SENTIMENT_TWEETS = Credit(
    "TweetEval sentiment", "Rosenthal et al. 2017; Barbieri et al. 2020", "Twitter's terms"
)
_OFFENSIVE_TWEETS = Credit(
    "TweetEval offensive", "Zampieri et al. 2019; Barbieri et al. 2020", "Twitter's terms"
)
_GOEMOTIONS = Credit("GoEmotions", "Demszky et al. 2020", "Apache 2.0")
_TOXICR = Credit("ToxiCR", "Sarker, Turzo, Dong and Bosu 2023", "GPL-3.0")
_PHRASEBANK = Credit("Financial PhraseBank", "Malo et al. 2014", "CC BY-NC-SA 3.0")
_SENTFIN = Credit("SEntFiN", "Sinha et al. 2022", "MIT")
_NLBSE = Credit("NLBSE'24 issue reports", "Kallis et al. 2024", "none stated")
_XLM_T = Credit("XLM-T's sentiment sets", "Barbieri et al. 2022", "each set's own")
_XED = Credit("XED", "Öhman et al. 2020", "CC BY 4.0")
_NLU = Credit("NLU++", "Casanueva et al. 2022", "CC BY 4.0")
_HINT3 = Credit("HINT3 v2", "Arora et al. 2020", "ODbL")
_BANKING77 = Credit("Banking77", "Casanueva et al. 2020", "CC BY 4.0")
_BOOKS = Credit("Amazon book reviews", "Blitzer et al. 2007", "none stated")
_FILMS = Credit("Polarity data set 2.0", "Pang and Lee 2004", "CC BY 4.0")

_WITHOUT_EMAILS = Cleaning((EMAIL,), ignores_case=True)
_WITHOUT_NAMES = Cleaning((EMAIL, USER_NAME))
_WITHOUT_NUMBERS = Cleaning((EMAIL, LONG_NUMBER))

_WEB_PROJECTS = ("facebook/react", "microsoft/vscode")
_NUMERICAL_PROJECTS = ("tensorflow/tensorflow", "opencv/opencv")


def _chatbot_job(chatbot: str, intents: int) -> Job:
    read = partial(readers.chatbot_queries, chatbot=chatbot)
    return Job(
        f"{intents} intents, from a chatbot's makers' phrases to real queries, some of no class",
        Side(_HINT3, partial(read, split="train")),
        Side(_HINT3, partial(read, split="test")),
        _WITHOUT_NUMBERS,
    )


JOBS = {
    "spam": Job(
        "Spam or not, from text messages to comments on videos",
        Side(_SMS, readers.text_messages),
        Side(_YOUTUBE, readers.video_comments),
        _WITHOUT_EMAILS,
    ),
    "intent": Job(
        "21 intents, from one assistant's requests to another's",
        Side(_CLINC, readers.clinc_queries),
        Side(_HWU, readers.hwu_queries),
        _WITHOUT_EMAILS,
    ),
    "sentiment3": Job(
        "3 sentiments, from tweets to Reddit",
        Side(_SENTIMENT_TWEETS, readers.sentiment_tweets, size=4000),
        Side(_GOEMOTIONS, readers.reddit_sentiments, size=3000),
        _WITHOUT_EMAILS,
    ),
    "toxic": Job(
        "Toxic or not, from tweets to code reviews, thinned to 7% toxic",
        Side(_OFFENSIVE_TWEETS, readers.offensive_tweets),
        Side(_TOXICR, readers.code_reviews, size={"fine": 5589, "toxic": 411}),  # 7% are toxic.
        _WITHOUT_NAMES,
    ),
    "finance": Job(
        "3 sentiments, from sentences of financial news to headlines",
        Side(_PHRASEBANK, readers.financial_sentences, size=3000),
        Side(_SENTFIN, readers.financial_headlines, size=3000),
        _WITHOUT_NAMES,
    ),
    "issues": Job(
        "Bug, feature or question, from react and vscode to tensorflow and opencv",
        Side(_NLBSE, partial(readers.issue_reports, projects=_WEB_PROJECTS)),
        Side(_NLBSE, partial(readers.issue_reports, projects=_NUMERICAL_PROJECTS)),
        _WITHOUT_NAMES,
    ),
    "languages": Job(
        "3 sentiments, from English tweets to German ones",
        Side(_XLM_T, partial(readers.tweets_in_language, language="english"), size=2000),
        Side(_XLM_T, partial(readers.tweets_in_language, language="german"), size=2000),
        _WITHOUT_NAMES,
    ),
    "emotions": Job(
        "Any of 6 emotions, from Reddit to subtitles",
        Side(_GOEMOTIONS, readers.reddit_emotions, size=4000),
        Side(_XED, readers.subtitle_emotions, size=4000),
        _WITHOUT_NAMES,
        multi_label=True,
    ),
    "requests": Job(
        "Any of 26 intents, from a bank's customers to a hotel's",
        Side(_NLU, partial(readers.customer_requests, domain="banking")),
        Side(_NLU, partial(readers.customer_requests, domain="hotels")),
        _WITHOUT_NAMES,
        multi_label=True,
    ),
    "mattresses": _chatbot_job("sofmattress", intents=21),
    "gaming": _chatbot_job("powerplay11", intents=57),
    "banking": Job(
        "77 intents with ten labels each, and no shift",
        Side(_BANKING77, partial(readers.banking_queries, split="train_10")),
        Side(_BANKING77, partial(readers.banking_queries, split="test")),
        _WITHOUT_NUMBERS,
    ),
    "films": Job(
        "2 sentiments, from book reviews to long film reviews",
        Side(_BOOKS, readers.book_reviews),
        Side(_FILMS, readers.film_reviews, size={"negative": 600, "positive": 600}),
        _WITHOUT_NUMBERS,
    ),
}
