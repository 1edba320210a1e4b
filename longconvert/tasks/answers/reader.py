"""The part of a task that reads questions with their answers."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from ...common.folders import PathLike
from ...data.records import Source
from ...modeling.answering.finder import saved_facts
from ..core.reader import Reader, checksum, source_keywords
from .data import QAData
from .reading import read_qa, with_meaning, with_names
from .submissions import check_submission


class QAReader(Reader[QAData]):
    def read(self, source: Source | QAData, splits: Sequence[str], answers: str | None = None) -> QAData:
        """Data in which no question has several answers means what the checkpoint's own data meant."""
        options = self.task.options
        if options.predictions:
            files = [source] if isinstance(source, PathLike) else []
            check_submission(options.predictions, [*files, self.task.checkpoint.folder], options.overwrite)
        data = read_qa(
            source,
            split=splits,
            join_paragraphs=options.join_paragraphs,
            tokenizer=self.task.tokenizer,
            answers=answers or options.answers,
            **source_keywords(options),
        )
        if data.answers is None:
            data = with_meaning(data, saved_facts(self.task.checkpoint.config).get("answers"))
        if not options.questions_file:
            return data
        names = self.task.question_names
        if names.keys().isdisjoint(data.questions["question"]):
            raise ValueError(
                f"{options.questions_file} names none of the data's questions. It must be a table with the columns "
                "`question` and `name`, and have the questions as the data spells them."
            )
        return with_names(data, names)

    def count(self, data: QAData) -> int:
        return len(data)

    def select(self, data: QAData, indices: Iterable[int]) -> QAData:
        return data.select(indices)

    def documents(self, data: QAData) -> Iterator[list[str]]:
        for example in data:
            yield [example["context"]]

    def checksums(self, data: QAData) -> Iterator[list[str]]:
        """A question is also known by its answer's paragraph, however that is joined with others."""
        for example in data:
            context = example["context"]
            checksums = [checksum(context)]
            for start, end in example["spans"][:1]:
                before = context[:start].rpartition("\n\n")[2]
                after = context[end:].partition("\n\n")[0]
                checksums.append(checksum(f"{example['question']} {before}{context[start:end]}{after}"))
            yield checksums

    def groups(self, data: QAData) -> Sequence[Hashable]:
        return data.groups()
