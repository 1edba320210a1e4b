"""Trying whether a question-answering model can say that a text holds no answer, as SQuAD 2.0 teaches.

Nothing in a config tells. A model that never learnt it may still abstain on a text about something else, so the
unanswerable questions here are all about the text.
"""

from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..families.table import family_of
from ..modeling.answering.decoding import AnswerDecoder
from ..modeling.answering.finder import AnswerFinder, saved_facts
from ..modeling.windowing.windows import Windower
from .defaults import head_of

TEXT = (
    "The old bridge over the Tagus was built in 1887 by Maria Costa, a young engineer from Porto. It is 310 metres "
    "long and rests on nine granite arches. The town council paid for it with a tax on salt. In 1952 a flood damaged "
    "the northern tower, and the bridge stayed closed for three years."
)
ANSWERABLE = {
    "Who built the bridge?": "Costa",
    "When was the bridge built?": "1887",
    "How long is the bridge?": "310",
    "What damaged the northern tower?": "flood",
}
UNANSWERABLE = (
    "Who demolished the bridge?",
    "When did Maria Costa die?",
    "How many workers built the railway?",
    "Who was the mayor of the town?",
    "In what year was the tunnel opened?",
    "What is the name of the castle in Lisbon?",
    "How many ships pass under the bridge each day?",
    "Which king visited the town in 1790?",
)
INPUT_TOKENS = 256
FEWEST_ANSWERED = 3
FEWEST_ABSTAINED = 5


def should_try_abstaining(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase | None) -> bool:
    """Whether a source is a QA model that can be asked. One that we converted or tuned may have saved what it knows."""
    if head_of(config).auto_name != "AutoModelForQuestionAnswering" or saved_facts(config):
        return False
    is_long_enough = family_of(config.model_type).length_of(config) >= INPUT_TOKENS
    return is_long_enough and tokenizer is not None and tokenizer.is_fast


def can_abstain(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether a model answers most of the answerable questions rightly, and abstains on most of the others."""
    windower = Windower(tokenizer, INPUT_TOKENS)
    finder = AnswerFinder(model, windower, mark_question=family_of(model.config.model_type).needs_global_mask)
    decoder = AnswerDecoder(allow_no_answer=True)
    tokens = windower.tokenize(TEXT)
    questions = [*ANSWERABLE, *UNANSWERABLE]
    items = [(question, windower.windows(tokens, windower.question(question))) for question in questions]

    was_training = model.training
    try:
        model.eval()
        answers = {question: decoder(tokens, logits) for question, logits in finder.run_many(items)}
    finally:
        model.train(was_training)
    answered = sum(right in answers[question].best.answer for question, right in ANSWERABLE.items())
    abstained = sum(not answers[question].found for question in UNANSWERABLE)
    return answered >= FEWEST_ANSWERED and abstained >= FEWEST_ABSTAINED
