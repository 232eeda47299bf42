"""How to reach an MCP server. It is stored in the journal, so secrets are named here and not given."""

import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from dsray.core.utils.units import parse_duration
from dsray.core.utils.urls import without_password


class McpServer(BaseModel):
    """A `command` that speaks over stdio, or a `url` that speaks HTTP. `${NAME}` in `args`, `env`, `url` or
    `headers` stands for a variable of the environment or `.env`, which is read only on connecting."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http", "streamable_http", "streamableHttp", "sse"] | None = None
    command: str | None = None
    cwd: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    url: str | None = None
    headers: dict[str, str] = {}
    allowed_tools: tuple[str, ...] | None = None  # None allows all
    timeout: Annotated[float, BeforeValidator(parse_duration), Field(gt=0, le=86_400)] = 60.0

    @model_validator(mode="after")
    def _has_one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f"the type {self.type} needs a {'command' if self.url else 'url'}")
        if self.command and self.headers:
            raise ValueError("headers go with a url; give a command its secrets in env")
        if self.url and (self.args or self.env or self.cwd):
            raise ValueError("args, env and cwd go with a command; give a url its secrets in headers")
        if self.url and not self.url.lower().startswith(("http://", "https://", "${")):
            raise ValueError("give a url that starts with http:// or https://")
        if self.url and "${" not in self.url and without_password(self.url) != self.url:
            raise ValueError("a url is stored with the run, so write its password as ${NAME}")
        return self

    def without_secrets(self) -> Self:
        """Return a copy for the journal. A value that was written out becomes a variable, which a resume asks for."""

        def hidden(values: dict[str, str]) -> dict[str, str]:
            names = {name: re.sub(r"\W", "_", name).upper() for name in values}
            return {name: value if "${" in value else f"${{{names[name]}}}" for name, value in values.items()}

        return self.model_copy(update={"env": hidden(self.env), "headers": hidden(self.headers)})
