"""A MediaWiki dump as sentences, read as a stream."""

import bz2
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from hf_mcqa.data.corpus import split_sentences
from hf_mcqa.data.options import FileOptions
from hf_mcqa.data.rows import reading
from hf_mcqa.errors import DataError
from hf_mcqa.imports import import_extra

_NOT_PROSE = {"ref", "table", "gallery", "math", "timeline", "score", "imagemap"}
_MEDIA_LINK = re.compile(r"\s*(file|image|category|ファイル|画像|カテゴリ)\s*:", re.IGNORECASE)
_SENTENCE = re.compile(r".{8,}[.!?。！？][\"”’)」]?")


def is_dump(file: Path) -> bool:
    return file.suffix.lower() in (".xml", ".bz2") or ".xml-" in file.name


def read_dump(file: Path) -> Iterator[str]:
    """`title: sentence` for each sentence of each article."""
    with reading(file, FileOptions()), bz2.open(file) if file.suffix.lower() == ".bz2" else file.open("rb") as stream:
        try:
            events = ElementTree.iterparse(stream, events=("start", "end"))
            _, root = next(events)
            for event, page in events:
                if event == "end" and page.tag.rpartition("}")[2] == "page":
                    if page.findtext("{*}ns", "0") == "0" and page.find("{*}redirect") is None:
                        title, markup = page.findtext("{*}title", ""), page.findtext("{*}revision/{*}text", "")
                        yield from (f"{title}: {sentence}" for sentence in article_sentences(markup))
                    root.clear()
        except ElementTree.ParseError as error:
            raise DataError(f"{file} is not a whole MediaWiki dump: {error}.") from None


def article_sentences(markup: str) -> Iterator[str]:
    parser = import_extra("mwparserfromhell", "retrieval")
    nodes = parser.parse(markup, skip_style_tags=True).nodes
    prose = [
        node
        for node in nodes
        if not (isinstance(node, parser.nodes.Tag) and str(node.tag).lower() in _NOT_PROSE)
        and not (isinstance(node, parser.nodes.Wikilink) and _MEDIA_LINK.match(str(node.title)))
    ]
    text = re.sub("'{2,}", "", parser.wikicode.Wikicode(prose).strip_code())
    # Headings and list entries have no full stop.
    return (s for line in text.splitlines() for s in split_sentences(line) if _SENTENCE.fullmatch(s))
