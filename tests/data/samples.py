"""Small data that several of these tests share."""

import tiny

ROWS = tiny.qa_rows(4)
CONTEXT = "The café is in Zürich.\nIt opened in 1999; the other café, in 2001."


def essentials(data):
    return [(item["id"], item["question"], item["context"], item["answers"], item["spans"]) for item in data]


def squad(rows):
    def paragraph(row):
        answers = [{"text": row["answers"]["text"][0], "answer_start": row["answers"]["answer_start"][0]}]
        return {
            "context": row["context"],
            "qas": [{"id": int(row["id"]), "question": row["question"], "answers": answers}],
        }

    return {"version": "1.1", "data": [{"title": "One", "paragraphs": list(map(paragraph, rows))}]}


def write(folder, files):
    """Files by their relative paths, as text or as bytes."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def counts(notes):
    return {kind: entry["count"] for kind, entry in notes.items()}
