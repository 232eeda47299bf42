"""Small edits of text that many layers need."""

_LONGEST_TITLE = 70


def encodable(text: str) -> str:
    """Replace lone surrogates, which a file's name or JSON can carry, and no file or request can."""
    return text.encode(errors="replace").decode()


def one_line(text: str) -> str:
    return " ".join(text.split())


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def as_title(text: str) -> str:
    return one_line(text)[:_LONGEST_TITLE]


def printable(text: str) -> str:
    """Replace control characters, so that users' and candidates' text can't drive the terminal."""
    return "".join(letter if letter.isprintable() else " " if letter.isspace() else "?" for letter in text)
