"""The prompt that answers a question from a library's signatures, within a budget of tokens."""

from dsray.agent.tools.word_index import WordIndex
from dsray.analysis.questions.helper_code import functions_in, names_in
from dsray.analysis.questions.library import Library
from dsray.analysis.questions.reading import Question
from dsray.llm.endpoint import count_tokens
from dsray.llm.prompts import Prompts

_EXAMPLES = 3
_FOR_THE_PROTOCOL = 120  # tokens


class AnsweringPrompt:
    def __init__(self, prompts: Prompts, library: Library, tokens: int) -> None:
        self._prompts, self._library, self._tokens = prompts, library, tokens
        self._functions = functions_in(library.helper)
        self._by_function = WordIndex(f"{f.signature.replace('_', ' ')} {f.doc}" for f in self._functions)
        self._by_seed = WordIndex(seed.question for seed in library.seeds)

    def messages(self, question: Question, tables: list[str], files: str) -> tuple[str, str]:
        """Return the system and user messages. A large library lists only the functions that fit the question."""
        library, functions = self._library, self._functions
        nearest = _ranked(self._by_seed, question.question, len(library.seeds))[:_EXAMPLES]
        examples = [library.seeds[place] for place in nearest]
        facts = {"tables": "\n".join(tables), "files": files, "notes": library.notes}
        lines = {place: function.signature for place, function in enumerate(functions)}
        taken = sum(map(_size, lines.values()))
        for share in (1.0, 0.6):  # the rest gives way a little, if every function can then be listed
            scale = share * min(1.0, self._tokens / 4000)
            user = self._prompts.render("qa_question", question=question, examples=examples, scale=scale)
            bare = self._prompts.render("qa_answer", functions=([""] if functions else []), scale=scale, **facts)
            if taken <= (room := self._tokens - _FOR_THE_PROTOCOL - _size(bare) - _size(user)) * 0.8:
                break
        else:
            lines, taken = {}, 0
        needed = set().union(*(names_in(seed.solution) for seed in examples))
        order = _ranked(self._by_function, question.question, len(functions))
        for place in sorted(order, key=lambda place: functions[place].name not in needed):
            line = f"{functions[place].signature}  # {functions[place].summary}"
            if (more := _size(line) - (_size(lines[place]) if place in lines else 0)) <= room - taken:
                lines[place], taken = line, taken + more
        listed = [lines[place] for place in sorted(lines)]
        return self._prompts.render("qa_answer", functions=listed, scale=scale, **facts), user


def _size(text: str) -> int:
    return max(count_tokens(text), len(text) // 4) + 2


def _ranked(index: WordIndex, query: str, count: int) -> list[int]:
    return list(dict.fromkeys([*index.best(query, count), *range(count)]))
