"""Where `predict`'s records go: into a list, a stream, or a file that a later run can resume."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from ..common.folders import explaining_failed_writes, locked, staged_file
from ..data.documents import Document
from ..tasks.core.predicting import Predictor, Record
from .formats import JsonLines, format_for
from .progress import Entry, Key, checksum, line_of, progress_path, read_progress


class ResultList:
    """Keeps records in `records`, and writes them to a stream if there is one."""

    def __init__(self, ranks: bool, stream: IO[str] | None, keep: bool) -> None:
        self.ranks = ranks
        self.stream = stream
        self.keep = keep or ranks
        self.records: list[Record] = []

    @contextmanager
    def writing(self) -> Iterator[None]:
        yield
        if self.ranks:
            add_ranks(self.records)
            self._write(self.records)

    def is_finished(self, document: Document) -> bool:
        return False

    def add(self, document: Document, records: list[Record]) -> None:
        if self.keep:
            self.records += records
        if not self.ranks:
            self._write(records)

    def all_records(self) -> Iterable[Record]:
        return self.records

    def _write(self, records: list[Record]) -> None:
        if self.stream is not None:
            self.stream.write(JsonLines().encode(records).decode())
            self.stream.flush()


class ResultFile:
    """Appends each document's records to a file, so that a run can be stopped at any time.

    A resumed run appends too. When it ends, it writes the file again in the inputs' order, as a run that ranks does.
    """

    def __init__(self, path: Path, predictor: Predictor, settings: dict[str, Any]) -> None:
        self.path = path
        self.ranks = predictor.ranks
        self.format = format_for(path, ["file", "row", "id", *predictor.columns, "error"])
        self.settings = json.loads(json.dumps(settings, default=str))
        self._earlier: list[Entry] = []  # What the run that is resumed wrote.
        self._earlier_end = 0
        self._finished: dict[Key, Entry] = {}  # Of those, the last that did not fail, for each document.
        self._in_order: list[Entry] = []  # Of this run's documents, if the file will be written again.

    def resume(self, files: Sequence[str]) -> None:
        """Take up what an earlier run left, unless that had other settings or other inputs."""
        if not self.path.exists() or self.path.stat().st_size == 0:
            return
        progress = read_progress(self.path)
        for name, value in self.settings.items():
            if progress.settings.get(name) != value:
                raise ValueError(
                    f"{self.path} was begun with a different `{name}`; resume it as it was, or choose another file."
                )
        self._earlier = progress.entries
        self._earlier_end = progress.end
        self._finished = {entry.key: entry for entry in progress.entries if not entry.failed}
        missing = {entry.file for entry in self._finished.values()} - set(files)
        if missing:
            raise ValueError(
                f"{self.path} holds results for {min(missing)}, which is not among the inputs and would be lost. Give "
                "the same inputs, or another output file."
            )

    @contextmanager
    def writing(self) -> Iterator[None]:
        with (
            explaining_failed_writes(self.path, "Free some disk space, and pass --resume."),
            locked(self.path.with_name(f".{self.path.name}.lock"), self.path),
        ):
            with self.path.open("ab") as self._output:
                self._output.truncate(self._earlier_end)
                self._output.seek(self._earlier_end)
                self._write_progress(self._earlier)
                if self._earlier_end == 0:
                    self._output.write(self.format.header)
                    self._output.flush()
                with progress_path(self.path).open("ab") as self._progress:
                    yield
            if self._will_rewrite:
                self._rewrite(self._with_unreadable(self._in_order))

    def is_finished(self, document: Document) -> bool:
        """Whether the earlier run did this document, and it has not changed since."""
        entry = self._finished.get((document.file, document.row, document.id))
        return entry is not None and not document.error and entry.input_checksum == _input_checksum(document)

    def keep(self, document: Document) -> list[Record]:
        """Keep a finished document's records, and return them."""
        entry = self._finished[document.file, document.row, document.id]
        self._in_order.append(entry)
        with self.path.open("rb") as file:
            return self.format.decode(_content(file, entry))

    def add(self, document: Document, records: list[Record]) -> None:
        content = self.format.encode(records)
        entry = Entry(document.file, document.row, document.id, _input_checksum(document), bool(document.error))
        entry = entry.at(self._output.tell(), content)
        self._progress.write(line_of(asdict(entry)))
        self._progress.flush()
        self._output.write(content)
        self._output.flush()
        if self._will_rewrite:
            self._in_order.append(entry)

    def all_records(self) -> Iterator[Record]:
        with self.path.open("rb") as file:
            for entry in read_progress(self.path).entries:
                yield from self.format.decode(_content(file, entry))

    @property
    def _will_rewrite(self) -> bool:
        return self.ranks or bool(self._earlier)

    def _with_unreadable(self, entries: list[Entry]) -> list[Entry]:
        """These entries, and the earlier results of documents that are missing because their file now fails."""
        done = {entry.key for entry in entries if not entry.failed}
        spared = defaultdict(list)
        for entry in self._finished.values():
            if entry.key not in done:
                spared[entry.file].append(entry)
        merged = []
        for entry in entries:
            if entry.failed:
                merged += spared.pop(entry.file, [])
            merged.append(entry)
        return merged

    def _rewrite(self, entries: list[Entry]) -> None:
        moved = []
        with staged_file(self.path) as stage, stage.open("wb") as new, self.path.open("rb") as old:
            contents: Iterable[bytes] = (_content(old, entry) for entry in entries)
            if self.ranks:
                by_document = [self.format.decode(content) for content in contents]
                add_ranks(record for records in by_document for record in records)
                contents = map(self.format.encode, by_document)
            new.write(self.format.header)
            for entry, content in zip(entries, contents, strict=True):
                moved.append(entry.at(new.tell(), content))
                new.write(content)
            new.flush()
            self._write_progress(moved)

    def _write_progress(self, entries: list[Entry]) -> None:
        with staged_file(progress_path(self.path)) as stage, stage.open("wb") as file:
            file.write(line_of({"settings": self.settings, "header": self.format.header.decode()}))
            file.writelines(line_of(asdict(entry)) for entry in entries)


def add_ranks(records: Iterable[Record]) -> None:
    """Give each record its `rank` by `score`, from 1, among those for the same question."""
    by_question = defaultdict(list)
    for record in records:
        if "error" not in record:
            by_question[record["question"]].append(record)
    for rivals in by_question.values():
        rivals.sort(key=lambda record: -record["score"])
        for rank, record in enumerate(rivals, 1):
            record["rank"] = rank


def _content(file: IO[bytes], entry: Entry) -> bytes:
    file.seek(entry.offset)
    return file.read(entry.size)


def _input_checksum(document: Document) -> str:
    return checksum(json.dumps([document.text, document.pair]).encode())
