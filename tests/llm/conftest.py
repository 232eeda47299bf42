import contextlib
import itertools

import pytest
from model_support import Client
from scripted_model import ScriptedModel


@pytest.fixture
def connect():
    """Takes a function, or answers that are given in turn, the last for ever."""
    with contextlib.ExitStack() as stack:

        def make(*answers, dollars=None, **options):
            turns = itertools.chain(answers, itertools.repeat(answers[-1]))
            server = stack.enter_context(ScriptedModel(answers[0] if callable(answers[0]) else lambda ask: next(turns)))
            made = Client(server, dollars, options)
            stack.callback(made.model.close)
            return made

        yield make
