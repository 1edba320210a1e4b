"""Small labelled data for every task, which a tiny model can learn, and checkpoints to go with it."""

import itertools
import random
import sys

import tiny
import torch
from safetensors.torch import load_file

NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
LEARNS = NO_DROPOUT | {"initializer_range": 0.05}
QUICK = {"max_steps": 2, "warmup_steps": 0, "learning_rate": 1e-3, "disable_tqdm": True}
THOROUGH = QUICK | {"per_device_train_batch_size": 8, "gradient_accumulation_steps": 1, "learning_rate": 3e-3}
THOROUGH |= {"eval_strategy": "no", "save_strategy": "no", "per_device_eval_batch_size": 8}
FILLER = ["hill", "stone", "cloud", "the", "of"]


def filler(chance, words):
    return " ".join(chance.choices(FILLER, k=words))


def loosely_answered(rows):
    """With answers of ten words, which a random model's spans overlap, so that its F1 is not 0."""
    return [row | {"answers": [" ".join(row["context"].split()[:10])]} for row in rows]


def labelled(count=24, seed=0):
    """The word that decides the label lies beyond what the source can read."""
    chance = random.Random(seed)
    labels = [("copper", "silver", "forest")[index % 3] for index in range(count)]
    return [{"text": f"{filler(chance, 40)} {label} {label} {filler(chance, 9)}", "label": label} for label in labels]


def tagged(count=12, seed=0):
    """`copper castle` is a PLACE, and `winter` a TIME."""
    chance, documents = random.Random(seed), []
    pieces = [
        *([(word, "O")] for word in FILLER),
        [("copper", "B-PLACE"), ("castle", "I-PLACE")],
        [("winter", "B-TIME")],
    ]
    for _ in range(count):
        tokens, tags = zip(*(pair for piece in chance.choices(pieces, k=50) for pair in piece), strict=True)
        documents.append({"tokens": list(tokens), "ner_tags": list(tags)})
    return documents


SUMMARIES = {"copper": "river bridge in winter", "silver": "the castle garden", "forest": "a lantern of the market"}


def summaries(count=9, seed=0):
    """The words that decide the summary lie beyond what the source can read."""
    chance = random.Random(seed)
    rows = []
    for _, keyword in zip(range(count), itertools.cycle(SUMMARIES)):
        rows.append({"text": f"{filler(chance, 36)}{f' {keyword}' * 12}", "summary": SUMMARIES[keyword]})
    return rows


def searches(count=12, seed=0):
    """Each query is a word that stands in one document alone, beyond what the source can read."""
    chance, words = random.Random(seed), [word for word in tiny.WORDS if word not in FILLER][:count]
    return [{"query": word, "document": f"{filler(chance, 40)} {' '.join([word] * 15)}"} for word in words]


def checklists(count=12, seed=0, sentences=9):
    """Flat records with three questions about each document. Two are answered by phrases and one by a sentence.

    Every third document lacks the sentence.
    """
    chance, rows = random.Random(seed), []
    for number in range(count):
        first, second = chance.sample("bcdefghijk", 2)
        answers = {
            "who signs?": [f"copper castle {first}", f"copper castle {second}"],
            "when?": [f"winter {chance.randrange(10)}"],
            "what is owed?": [f"A silver candle {filler(chance, 2)} market."] if number % 3 else [],
        }
        parts = [f"The {filler(chance, 5)}." for _ in range(sentences)] + answers["what is owed?"]
        parts += [
            f"The {filler(chance, 3)} {phrase} {filler(chance, 3)}."
            for phrase in answers["who signs?"] + answers["when?"]
        ]
        context = " ".join(chance.sample(parts, len(parts)))
        for question, texts in answers.items():
            located = {"text": texts, "answer_start": [context.index(text) for text in texts]}
            rows.append({"id": f"{number} {question}", "question": question, "context": context, "answers": located})
    return rows


def texts(count=30):
    return [{"text": tiny.text(60, seed)} for seed in range(count)]


# For each task: its data, and the family and head of a checkpoint to train.
TASKS = {
    "qa": (lambda: tiny.qa_rows(10), "bert", "MaskedLM"),
    "checklist": (checklists, "bert", "MaskedLM"),
    "classify": (labelled, "bert", "MaskedLM"),
    "tag": (tagged, "bert", "MaskedLM"),
    "summarize": (summaries, "bart", "Seq2SeqLM"),
    "embed": (searches, "bert", ""),
    "mlm": (texts, "roberta", "MaskedLM"),
    "distill": (texts, "roberta", "TokenClassification"),
    "lm": (texts, "gpt2", "CausalLM"),
}


def weights(folder):
    return load_file(folder / "model.safetensors")


def changed(before, after):
    """The names of the tensors that differ between two checkpoints."""
    before = weights(before)
    after = weights(after)
    return {name for name in before.keys() & after.keys() if not torch.equal(before[name], after[name])}


def checkpoint_and_data(task, folder):
    make, family, head = TASKS[task]
    return tiny.checkpoint(folder, family, head), tiny.write_lines(folder / "data.jsonl", make())


TWO_PROCESSES = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TWO_PROCESSES += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
