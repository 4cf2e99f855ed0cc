"""Answers questions from a help page's sentences, by the cosine of their embeddings.

    pip install sentence-transformers
    python examples/semantic_search.py ["A QUESTION" ...]

The first run downloads the model, which takes 90 MB.
"""

import sys

from sentence_transformers import SentenceTransformer

import ilk

#: Keyed as a database would key them. The index returns these ids.
ANSWERS = {
    101: "To reset your password, follow the link on the sign-in page.",
    102: "Parcels usually arrive within three working days.",
    205: "You can send back any item within 30 days for a full refund.",
    206: "We accept credit cards, bank transfers and gift vouchers.",
    310: "Our shops open from nine to six, Monday to Saturday.",
    311: "Wash woollen clothes by hand in cold water.",
    412: "The battery lasts about ten hours on one charge.",
    413: "To stop our newsletter, use the unsubscribe link in any email.",
}
QUESTIONS = ["I can't log in", "How long does delivery take?", "How do I clean my sweater?"]


def main() -> None:
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    # With convert_to_tensor, embeddings made on a GPU are searched there.
    embeddings = model.encode(list(ANSWERS.values()), convert_to_tensor=True)
    index = ilk.Index(embeddings, metric="cosine", ids=list(ANSWERS))

    questions = sys.argv[1:] or QUESTIONS
    scores, ids = index.search(model.encode(questions, convert_to_tensor=True), k=2)
    for question, cosines, found in zip(questions, scores.tolist(), ids.tolist(), strict=True):
        print(question)
        for cosine, key in zip(cosines, found, strict=True):
            print(f"  {cosine:.2f}  #{key}  {ANSWERS[key]}")


if __name__ == "__main__":
    main()
