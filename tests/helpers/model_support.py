"""A model behind real LiteLLM, with a scripted server."""

import itertools

from dsray.core.options import ModelOptions
from dsray.llm.model import Model

KEY = "sk-test-0123456789abcdef"
PRICED = {"input_price": 1000, "output_price": 1000}  # a tenth of a cent for each token


class Notes:
    def __init__(self):
        self.calls, self.texts, self._numbers = {}, [], itertools.count()

    def next_number(self):
        return next(self._numbers)

    def replay(self, purpose):
        return None

    def record(self, call, messages, said=None, error=None):
        self.calls[call.number] = call
        self.texts.append(f"{messages} {said and said.text} {error}")


class Client:
    """A model, its server and what was noted of its calls."""

    def __init__(self, server, dollars, options):
        self.asks, self.notes = server.asks, Notes()
        usual = {"model": "openai/scripted", "api_base": server.url, "api_key": KEY}
        if options.get("model", "").startswith(("anthropic/", "ollama", "bedrock/")):
            usual["api_base"] = server.url.removesuffix("/v1")
        self.model = Model(ModelOptions(**usual | options), dollars)

    def ask(self, role="code", size=400):
        def prompt(scale):
            return [{"role": "system", "content": "rules"}, {"role": "user", "content": "x" * int(size * scale)}]

        return self.model.ask(role, "test", prompt, self.notes)

    @property
    def calls(self):
        return list(self.notes.calls.values())
