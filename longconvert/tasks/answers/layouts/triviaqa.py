"""TriviaQA, as its archive unpacks or as the Hub holds it. Its Web and Wikipedia domains are separate benchmarks."""

import re
from collections.abc import Iterator
from pathlib import Path

from ....data.cells import as_text
from ....data.fields import Fields
from ....data.files import ReadOptions, check_text, open_text
from .questions import ID, SEPARATOR, Answer, Passage, Question

PAGES = {"entitypages": "wikipedia", "searchresults": "web"}  # Each field, and the folder of its evidence.
FILE_NAME = re.compile(r"((?:verified-|unfiltered-)?(?:web|wikipedia))-(?:train|dev|test).*")
WITHHELD = "<unk>"  # The answer throughout the Hub's test split.


def of_one_domain(files: list[Path], subset: str | None) -> list[Path]:
    """Of TriviaQA's files, those of the domain that `subset` names; any other files as they are."""
    matches = {file: FILE_NAME.fullmatch(file.name) for file in files}
    domains = {file: match[1] for file, match in matches.items() if match}
    names = sorted(set(domains.values()))
    if (subset is None and len(names) > 1) or (names and subset not in (None, *names)):
        raise ValueError(f"{min(domains).parent} holds TriviaQA's {' and '.join(names)}; choose one with --subset.")
    return [file for file in domains if subset in (None, domains[file])] or files


def is_web(record: Fields, subset: str | None) -> bool:
    """The Hub's Wikipedia records have search results too, but empty ones."""
    has_results = isinstance(record.get("searchresults"), list) or bool(record.objects("searchresults"))
    return has_results or "web" in (subset or "")


def passages(record: Fields, folder: Path | None, options: ReadOptions) -> Iterator[Passage]:
    """For Wikipedia, a question with all its pages. For Web, one for each page, keyed as the official script does."""
    if record.get("questionpartofverifiedeval") is False:
        return
    web = is_web(record, options.subset)
    pages: dict[str, str] = {}
    for field, kind in PAGES.items():
        for page in record.objects(field):
            text = _text(page, folder, kind, options)
            if not text.strip():
                options.notes.add("empty_pages_left_out", record.where)
            elif not (web and page.get("docpartofverifiedeval") is False):
                pages[as_text(page.get("filename")) or str(len(pages))] = text
    if not pages:
        options.notes.add("questions_without_a_context_left_out", record.where)
        return
    answer = Fields(record.where, record.get("answer") or {})
    names = map(as_text, [answer.get("value"), *(answer.get("aliases") or []), *(answer.get("humananswers") or [])])
    answers: list[Answer] = [(name, None) for name in dict.fromkeys(names) if name.strip() not in ("", WITHHELD)]
    identifier = as_text(record.get(*ID))
    contexts = {f"{identifier}--{name}": text for name, text in pages.items()}
    for key, context in (contexts if web else {identifier: SEPARATOR.join(pages.values())}).items():
        question = Question(key, record.text("question"), answers, blank=not answers, aliases=True, scorer="triviaqa")
        question.several = "any"
        yield Passage(context, [question], identifier if web else "")


def _text(page: Fields, folder: Path | None, kind: str, options: ReadOptions) -> str:
    if page.has("wikicontext", "searchcontext"):
        return page.text("wikicontext", "searchcontext")
    name = Path(page.text("filename"))
    if name.is_absolute() or ".." in name.parts:
        raise ValueError(f"{page.where}: the evidence file {name} lies outside the evidence folder.")
    for root in (folder.parent, folder) if folder else ():
        if (root / "evidence" / kind / name).is_file():
            with open_text(root / "evidence" / kind / name, options) as file:
                return check_text(file.read(), name)
    raise FileNotFoundError(f"{page.where}: evidence/{kind}/{name} is missing; keep `evidence` beside `qa`.")
