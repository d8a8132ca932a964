"""What a column's name says about it."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

from hf_mcqa.data.marks import plain_mark

_RIGHT_ONE = "(?:answer|ans|option|opt|choice|alternative|response|entity)"
_ITS_MARK = "(?:index|idx|number|num|no|letter|key|label|id|position)"
# The usual names of each part, as patterns for a `plain_name`. Earlier ones win.
_USUAL = {
    "question": """question questions stem questionstem questiontext 問題文 問題 質問 設問 問 問い sent2 startphrase
        sentence query prompt goal ctx q problem (?:質問|設問|クイズ)文? ques quiz input""",
    "passage": """context article passage paragraph story premise sent1 support reading outertext text 本文 文章 文脈
        .+(?:passage|context) scenario dialog(?:ue)? body コンテキスト 課題文 outerquestion""",
    "choices": """choices options endings candidates alternatives answerchoices 選択肢 targetscores
        (?:answer|all|mc|multiple)?(?:choice|option|candidate|opt)s?""",
    # These are the choices only where nothing else is.
    "possible answers": "(?:possible|all|question)?answers responses",
    "answer": f"""answerkey correctanswer answer answers anwser correct rightanswer correctoption correctchoice label
        gold goldlabel answeridx answerindex solution ans key cop target 正解 正答 解答 答え 答 回答 正解番号
        (?:correct|right|gold|true|best|good|standard|answer|ans){_RIGHT_ONE}?s?{_ITS_MARK}?
        (?:正解|正答|解答|回答|答え?)の?(?:番号|記号|選択肢|肢|インデックス) labels output""",
    "wrong choices": """(?:distractor|incorrect|wrong|false|fake|dummy)(?:answer|ans|option|choice)?(?:s|\\d+|[a-h])?
        (?:誤答|不正解|誤り|間違い|はずれ|ハズレ|ダミー)の?(?:選択肢)?\\d*""",
    "id": """id qid questionid exampleid ind idx no number 番号 問題番号
        (?:question|problem|item|q)(?:id|no|num|number) (?:問題|設問)(?:id|no|番号)""",
    "right flag": """(?:is)?(?:correct|right|true|answer)(?:answer|option|choice)? 正解 正誤 score weight fraction
        labels""",
    "choice text": """text (?:choice|option|answer|a)(?:text)?s? contents? value body 選択肢 内容 テキスト
        description title name label""",
    "record label": """label labels category class intent topic sentiment type kind tag department team queue
        .+(?:label|category|class|type) ラベル カテゴリー? 分類 クラス 種別 種類 区分
        .+(?:カテゴリー?|分類|種別|区分)""",
    "record text": """text message body subject title headline review comment description content sentence question
        utterance tweet query (?:ticket|customer|user|email|review)(?:text|message|body|subject|title|description)
        本文 件名 内容 テキスト タイトル 見出し レビュー コメント 質問 文章? お?問い?合わ?せ(?:内容)?""",
    "record id": "id (?:ticket|case|message|review|record|row|item|doc|document)(?:id|no|number) no number .*番号",
    "choice mark": "label letter key (?:choice|option|answer|a)?(?:id|no|number) 記号 番号",
}
_PATTERNS = {part: re.compile("|".join(f"({name})" for name in names.split())) for part, names in _USUAL.items()}
_PLACE = r"(\d{1,3}|[a-z]|[ア-ト])"
_SERIES = re.compile(rf"(choice|option|opt|op|ending|answer|ans|sol|alternative|選択肢|){_PLACE}")
_RARER_SERIES = re.compile(
    rf"(choices|options|candidate|mcanswer|response|hyp|hypothesis|解答|回答|答え?|選択|肢|[ac](?=\d)){_PLACE}"
)

# "(Optional)" and the "(s)" of "Answer(s)" are notes; the "(A)" of "Option (A)" is not.
_NOTE = re.compile(r"[(\[【](?:s|[^)\]】]{2,})[)\]】]|(?:\n|\s[-–—]\s|[:※]).*", re.DOTALL)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|内容$|テキスト$|本文$|[^\W_]")
_FILLERS = set("text string str body content statement list html the of 内容 テキスト 本文".split())
_COUNTS_FROM = re.compile(
    r"(?<![\d.])([01])\s*(?:[-–~〜_ ]\s*\d|to \d|[- _]?(?:based|indexed|origin)|始まり|から|起点)"
)
_POSITION = "column "


@lru_cache(maxsize=4_096)
def plain_name(name: object) -> str:
    """A name without case, width, spaces or punctuation. "Question #" is "questionnumber"."""
    text = re.sub(r"#\s*$", "number", unicodedata.normalize("NFKC", str(name)))
    return re.sub(r"[\W_]", "", text.casefold())


@lru_cache(maxsize=4_096)
def _bare_name(name: object) -> str:
    """Only the words that count: "Option 3 text (optional)" is "option3"."""
    without_note = _NOTE.sub("", unicodedata.normalize("NFKC", str(name))).strip()
    words = _WORD.findall(re.sub(r"#$", " number", without_note))
    return plain_name("".join([word for word in words if word.lower() not in _FILLERS] or words[:1]))


@lru_cache(maxsize=4_096)
def usually(part: str, names: tuple[str, ...]) -> tuple[str, ...]:
    """Those of `names` that are usual for a part of a question, the likeliest first."""
    ranks = {}
    for name in names:
        if match := _PATTERNS[part].fullmatch(plain_name(name)):
            ranks[name] = 0, match.lastindex
        elif match := _PATTERNS[part].fullmatch(_bare_name(name)):
            ranks[name] = 1, match.lastindex
    return tuple(sorted(ranks, key=ranks.__getitem__))


@lru_cache(maxsize=4_096)
def series_member(name: str, rarer: bool = False) -> tuple[str, str] | None:
    """The series that a choice's name belongs to, and its mark: "Option b" gives ("option", "B")."""
    pattern = _RARER_SERIES if rarer else _SERIES
    match = pattern.fullmatch(plain_name(name)) or pattern.fullmatch(_bare_name(name))
    return (match[1], match[2].upper()) if match else None


@lru_cache(maxsize=4_096)
def named_mark(text: str) -> str | None:
    """The mark that `text` is, or is named after: "(b)" and "option_b" both give "B"."""
    if mark := plain_mark(text):
        return mark
    match = _SERIES.fullmatch(plain_name(text)) if len(text) < 20 else None
    return match[2].upper() if match and match[1] else None


@lru_cache(maxsize=4_096)
def counts_from(name: str) -> int | None:
    """The first choice's number, if an answer column's name tells: "正解番号(0-3)", "Answer (1-based)"."""
    match = _COUNTS_FROM.search(unicodedata.normalize("NFKC", name).lower())
    return int(match[1]) if match else None


def one_line(name: object) -> str:
    """A name for a message; a header's cell may have several lines."""
    return " ".join(str(name).split())


def is_nameless(name: str) -> bool:
    return bool(re.fullmatch(rf"{_POSITION}\d+", str(name)))


def position_name(number: int) -> str:
    """What a column with no name is called."""
    return f"{_POSITION}{number}"


def numbered_choices(header: list[str]) -> list[str]:
    """A header, with a number for each of the choices' columns if these share one name or lie under one merged cell.

    >>> numbered_choices(["問題", "選択肢", "", "", "正解"])
    ['問題', '選択肢1', '選択肢2', '選択肢3', '正解']
    """
    starts = [index for index, name in enumerate(header) if name]
    names = list(header)
    for name in usually("choices", tuple(header)) + usually("wrong choices", tuple(header)):
        places = [index for index in starts if header[index] == name]
        following = next((index for index in starts if index > places[0]), 0)
        if len(places) == 1 and following - places[0] > 2:
            places = list(range(places[0], following))
        for number, index in enumerate(places if len(places) > 1 else (), 1):
            names[index] = f"{name}{number}"
    return names


def find_name(wanted: str, names: Collection[str]) -> str | None:
    """The one of `names` that a flag means. A number also means the nameless column in that place."""
    if wanted in names:
        return wanted
    key = plain_name(wanted)
    matches = (
        name
        for spelled, target in ((plain_name, key), (_bare_name, key), (str, _POSITION + wanted))
        for name in names
        if target and spelled(name) == target
    )
    return next(matches, None)
