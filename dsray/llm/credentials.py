"""Chooses each model's address, and the key that may be sent there.

LiteLLM would send whatever key it finds in the environment to whatever address it is given. So both are chosen here.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from dsray.core.errors import DsrayError
from dsray.core.options import ModelOptions
from dsray.core.utils.urls import without_password
from dsray.llm.library import litellm, shared_settings
from dsray.llm.secrets import dotenv_group, read_dotenv, settings

NO_KEY = "none"  # given no key at all, LiteLLM would look for one

# A provider's variables are NAME_API_KEY, and NAME_API_BASE or NAME_BASE_URL. These are the exceptions.
_KEYS = {
    "azure": ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK",),
    "cohere": ("COHERE_API_KEY", "CO_API_KEY"),
    "gemini": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "huggingface": ("HUGGINGFACE_API_KEY", "HF_TOKEN"),
    "openrouter": ("OPENROUTER_API_KEY", "OR_API_KEY"),
    "replicate": ("REPLICATE_API_KEY", "REPLICATE_API_TOKEN"),
}
_BASES = {
    "bedrock": ("AWS_BEDROCK_RUNTIME_ENDPOINT",),
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "watsonx": ("WATSONX_API_BASE", "WATSONX_URL"),
}
_PREFIXES = {
    "bedrock": "AWS",
    "friendliai": "FRIENDLI",
    "meta_llama": "LLAMA",
    "perplexity": "PERPLEXITYAI",
    "sagemaker": "AWS",
    "vertex_ai": "GOOGLE",
    "volcengine": "ARK",
}
# Ways to log in that LiteLLM must read for itself.
_LOGINS = {
    "anthropic": ("ANTHROPIC_AUTH_TOKEN",),
    "azure": ("AZURE_AD_TOKEN", "AZURE_CLIENT_ID"),
    "bedrock": ("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_ROLE_ARN"),
    "vertex_ai": ("VERTEXAI_PROJECT", "GOOGLE_APPLICATION_CREDENTIALS"),
}
# For the providers whose address LiteLLM doesn't tell.
_DOMAINS = {
    "anthropic": "anthropic.com",
    "cohere": "cohere.com",
    "gemini": "googleapis.com",
    "huggingface": "huggingface.co",
    "ollama": "ollama.com",
    "openai": "openai.com",
    "openrouter": "openrouter.ai",
    "vertex_ai": "googleapis.com",
}
# These have no public address, so their key can only be meant for the server that the user names.
_SELF_HOSTED = ("azure", "azure_ai", "databricks", "hosted_vllm", "litellm_proxy", "llamafile", "lm_studio")


@dataclass(frozen=True)
class Credentials:
    route: str  # the model's name for LiteLLM
    provider: str
    address: str | None  # None for the provider's usual one
    key: str | None  # None if LiteLLM is to log in by itself


@dataclass(frozen=True)
class _Key:
    value: str | None  # None for one of _LOGINS
    address: str | None  # that was given beside it


def find_credentials(names: Sequence[str], options: ModelOptions) -> dict[str, Credentials]:
    """Return the credentials of each model. The first name is the main model's.

    Call it within `shared_settings.applied`.
    """
    if not names:
        return {}
    api_base = options.api_base or _first(("API_BASE",), *_sources())
    providers = {name: _Provider(name, api_base) for name in names}
    # Without one address for all models, a key that names no provider may still go to only one.
    keyless = [provider.family for provider in providers.values() if not provider.own_key()]
    owner = min(keyless, key=lambda family: family in ("ollama", *_SELF_HOSTED), default=None)
    found = {}
    for name, provider in providers.items():
        generic = _keys(("API_KEY",), ("API_BASE",)) if api_base or provider.family == owner else []
        if options.api_key and (api_base or provider.family == providers[names[0]].family):
            chosen: _Key | None = _Key(options.api_key.get_secret_value(), provider.address)
        else:
            unpaired = next((key for key in generic if key.address is None), None)
            chosen = _given_beside(provider.address, generic) or provider.own_key() or unpaired
        key = chosen.value if chosen else provider.stand_in_key()
        found[name] = Credentials(provider.route, provider.name, provider.address, key)
    return found


class _Provider:
    """One model's provider, with what the environment and `.env` say about it."""

    def __init__(self, model: str, api_base: str | None) -> None:
        self._model = model
        self.route, self.name = _find_route(model, api_base)
        self.family = re.sub(r"^(text-completion-|aiohttp_|custom_)|_(chat|text|beta)$", "", self.name)
        stem = self.family.upper().replace("-", "_")
        stems = (stem, stem.replace("_", ""))
        self._key_names = _KEYS.get(self.family) or tuple(f"{stem}_API_KEY" for stem in stems)
        usual_bases = tuple(f"{stem}_{end}" for stem in stems for end in ("API_BASE", "BASE_URL"))
        self._base_names = _BASES.get(self.family, usual_bases)

        # LiteLLM looks only in the environment for the rest, such as a region or an API's version.
        prefixes = tuple(f"{start}_" for start in (*stems, stem.removesuffix("_AI"), _PREFIXES.get(self.family, stem)))
        rest = dotenv_group(prefixes, anchor="AWS_ACCESS_KEY_ID")
        shared_settings.add_variables(
            {name: rest[name] for name in rest.keys() - {*self._key_names, *self._base_names}}
        )

        _, _, self._found_key, self._usual_address = litellm().get_llm_provider(self.route)
        self._own_base = _first(self._base_names, *_sources())
        self.address = api_base or self._own_base
        self._keys = _keys(self._key_names, self._base_names, _LOGINS.get(self.family, ()))
        if not self._keys and self._found_key in settings().values():  # under a name that only LiteLLM knows
            self._keys = [_Key(self._found_key, self._own_base)]
        if self.family in _SELF_HOSTED and self.family != "databricks" and not (self.address or self._usual_address):
            # LiteLLM would call OpenAI. Databricks' own client knows an address.
            raise DsrayError(f"The model {model} needs an address. Give --api-base, or set {self._base_names[0]}.")
        if self.family == "vertex_ai" and not self._is_own_address():  # LiteLLM would always add a token
            raise DsrayError(
                f"{model} would send your Google login to {without_password(self.address or '')}. "
                "If that is meant, set VERTEXAI_API_BASE in place of --api-base or API_BASE."
            )

    def own_key(self) -> _Key | None:
        """Return the provider's own key, if it has one that may go to the address."""
        unpaired = (key for key in self._keys if key.address is None and self._is_own_address())
        return _given_beside(self.address, self._keys) or next(unpaired, None)

    def stand_in_key(self) -> str | None:
        """Return what to give LiteLLM when there is no key. Raise if the provider needs one."""
        if self.family in ("bedrock", "sagemaker") and not any(key.value for key in self._keys):
            return None  # AWS's requests are signed, so no secret is sent
        missing = litellm().validate_environment(self.route)["missing_keys"]
        wanted = [name for name in missing if name.endswith("_API_KEY")]
        speaks_openai = self.family == "openai" or self.name in litellm().openai_compatible_providers
        if speaks_openai and not self._found_key:  # LiteLLM would fall back on OPENAI_API_KEY
            wanted.append(self._key_names[0])
        if wanted and not self.address:
            raise DsrayError(
                f"The model {self._model} needs a key. Set {wanted[0]} in the environment or in .env, "
                "or run without a model: --model builtin."
            )
        return NO_KEY if wanted or self._keys or not self._is_own_address() else None

    def _is_own_address(self) -> bool:
        if self.address is None or _same_server(self.address, self._own_base):
            return True
        if self.family in _SELF_HOSTED:
            return self._own_base is None
        scheme, host, _ = _server(self.address)
        in_domain = self.family in _DOMAINS and f".{host}".endswith(f".{_DOMAINS[self.family]}")
        return _same_server(self.address, self._usual_address) or (scheme == "https" and in_domain)


def _find_route(model: str, api_base: str | None) -> tuple[str, str]:
    try:
        return model, litellm().get_llm_provider(model)[1]
    except litellm().BadRequestError:
        if api_base:
            return f"openai/{model}", "openai"
    raise DsrayError(
        f"LiteLLM knows no model {model!r}. Put its provider first, as in openai/NAME or ollama_chat/NAME, "
        "or give --api-base."
    )


def _sources() -> list[Mapping[str, str]]:
    return [{name: value for name, value in os.environ.items() if name not in shared_settings.added}, read_dotenv()]


def _first(names: Sequence[str], *sources: Mapping[str, str]) -> str | None:
    return next((source[name] for source in sources for name in names if source.get(name)), None)


def _keys(key_names: Sequence[str], base_names: Sequence[str], logins: Sequence[str] = ()) -> list[_Key]:
    """Return the environment's key and that of `.env`, each with the address from the same place."""
    return [
        _Key(_first(key_names, source), _first(base_names, source))
        for source in _sources()
        if _first([*key_names, *logins], source)
    ]


def _given_beside(address: str | None, keys: Sequence[_Key]) -> _Key | None:
    return next((key for key in keys if _same_server(address, key.address)), None)


def _same_server(one: str | None, other: str | None) -> bool:
    return bool(one and other and _server(one) == _server(other))


def _server(address: str) -> tuple[str, str, int | None]:
    try:
        parts = urlsplit(address)
        return parts.scheme, parts.hostname or address, parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:  # the call will report it
        return "", address, None
