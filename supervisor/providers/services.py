"""The services that moh knows by name, and how `endpoint/model` becomes a route.

Guarantees: a usual key variable is read only for its own service's host, so a custom address gets
no key unless its endpoint names one. Where the system policy lists endpoints, every route leads to one of them, at
the address that it gives. Nothing here touches the network.
"""

import os
from urllib.parse import urlsplit

from msgspec import Struct

from moh.supervisor.errors import UsageError
from moh.supervisor.providers.headers import Headers
from moh.supervisor.settings.values import Endpoint, Prices, Settings


class Service(Struct, frozen=True):
    url: str
    vendor: str | None = None  # genai-prices' name for it. A local server has none.
    keys: tuple[str, ...] = ()
    default_model: str | None = None
    url_variable: str | None = None  # As the vendor's SDK reads it: whoever sets it means the key for that address.
    headers_variable: str | None = None  # Likewise.
    max_output: int | None = None  # Where the service's default is too low, or is charged in advance.


# With no provider named, the first of these whose key is set is used.
SERVICES = {
    "anthropic": Service(
        "https://api.anthropic.com",
        "anthropic",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "claude-opus-5-6",
        "ANTHROPIC_BASE_URL",
        "ANTHROPIC_CUSTOM_HEADERS",
    ),
    "openai": Service("https://api.openai.com/v1", "openai", ("OPENAI_API_KEY",), "gpt-6.2-sol", "OPENAI_BASE_URL"),
    "google": Service(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "google",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "gemini-3.8-flash",
    ),
    "openrouter": Service(
        "https://openrouter.ai/api/v1",
        "openrouter",
        ("OPENROUTER_API_KEY",),
        "anthropic/claude-opus-5.6",
        max_output=32_000,
    ),
    "deepseek": Service(
        "https://api.deepseek.com", "deepseek", ("DEEPSEEK_API_KEY",), "deepseek-v4-pro", max_output=64_000
    ),
    "mistral": Service(
        "https://api.mistral.ai/v1", "mistral", ("MISTRAL_API_KEY",), "mistral-medium-latest", max_output=32_000
    ),
    "xai": Service("https://api.x.ai/v1", "x-ai", ("XAI_API_KEY",), "grok-4.7"),
    "groq": Service(
        "https://api.groq.com/openai/v1", "groq", ("GROQ_API_KEY",), "openai/gpt-oss-120b", max_output=32_000
    ),
    "cerebras": Service("https://api.cerebras.ai/v1", "cerebras", ("CEREBRAS_API_KEY",), "gpt-oss-120b"),
    "ollama": Service("http://localhost:11434/v1"),
    "llamacpp": Service("http://localhost:8080/v1", default_model="default"),
    "vllm": Service("http://localhost:8000/v1"),
    "lmstudio": Service("http://localhost:1234/v1"),
}
OLLAMA_PORT = 11434
_BY_ORIGIN = {urlsplit(service.url)[:2]: service for service in SERVICES.values()}
_EXAMPLE = '{"name": "mine", "type": "openai-compat", "baseUrl": "http://localhost:8080/v1"}'


class Route(Struct, frozen=True):
    """One model at one endpoint."""

    endpoint: str
    model: str
    type: str
    url: str
    vendor: str | None = None
    key_variable: str | None = None
    max_output: int | None = None
    extra: Headers = Headers()
    window: int | None = None  # As the endpoint's setting gives it.
    prices: Prices | None = None  # Likewise.

    @property
    def name(self) -> str:
        return f"{self.endpoint}/{self.model}"

    @property
    def key(self) -> str:
        return _key(self.key_variable) if self.key_variable else ""

    @property
    def headers(self) -> dict[str, str]:
        return self.extra.values()

    @property
    def secrets(self) -> set[str]:
        return {self.key, *self.extra.secrets()}

    @property
    def is_ollama(self) -> bool:
        return self.type != "replay" and (self.endpoint == "ollama" or urlsplit(self.url).port == OLLAMA_PORT)

    @property
    def is_local(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        return host in ("localhost", "::1") or (host.startswith("127.") and host.replace(".", "").isdigit())


def _named(settings: Settings) -> tuple[Endpoint, ...]:
    return settings.endpoints + settings.ignored_endpoints


def key_variables(settings: Settings) -> frozenset[str]:
    """The names of all variables that may hold a model key."""
    usual = {name for service in SERVICES.values() for name in service.keys}
    return frozenset(usual | {name for endpoint in _named(settings) for name in endpoint.variables})


def model_secrets(settings: Settings) -> set[str]:
    """Every key that moh may send to a model's service, whether a variable or a header holds it."""
    headers = [Headers(endpoint.headers) for endpoint in _named(settings)]
    headers += [Headers(variable=service.headers_variable) for service in SERVICES.values()]
    return {*map(_key, key_variables(settings)), *(secret for each in headers for secret in each.secrets())} - {""}


def find_provider(settings: Settings) -> str:
    """The endpoint to use when none is named: the person's own come before any that a key suggests."""
    if settings.endpoints:
        ready = (each for each in settings.endpoints if all(map(_key, each.variables)))
        return next(ready, settings.endpoints[0]).name
    if settings.endpoints_fixed_by:
        raise UsageError(f"{settings.endpoints_fixed_by} permits no model on this machine. Ask its administrator.")
    for name, service in SERVICES.items():
        if any(map(_key, service.keys)):
            return name
    variables = ", ".join(service.keys[0] for service in SERVICES.values() if service.keys)
    raise UsageError(
        f"no model is set. Set one of {variables}; or name a local one, as in `--provider ollama/MODEL`; "
        f'or set "provider" in {settings.folders.config}/config.json. See `moh manual models`.'
    )


def routes(settings: Settings, provider: str | None = None) -> list[Route]:
    """The provider's route, and then each fallback's."""
    first = provider or settings.provider or find_provider(settings)
    return list(dict.fromkeys(resolve(settings, name) for name in (first, *settings.fallbacks)))


def resolve(settings: Settings, provider: str) -> Route:
    name, _, model = provider.strip().partition("/")
    endpoint = _endpoint(settings, name)
    window, prices = endpoint.context_window, endpoint.prices
    if endpoint.type == "replay":
        if not endpoint.base_url:
            raise UsageError(f'endpoint {name} has no recording. Set its "baseUrl" to the file\'s path.')
        model = model or endpoint.default_model or "recorded"
        return Route(name, model, "replay", endpoint.base_url, window=window, prices=prices)

    usual = None if endpoint.base_url else SERVICES.get(name) or SERVICES.get(endpoint.type)
    obeys_variables = not settings.endpoints_fixed_by
    moved = os.environ.get(usual.url_variable or "") if usual and obeys_variables else None
    url = endpoint.base_url or moved or (usual and usual.url)
    if not url:
        raise UsageError(f'endpoint {name} has no address. Set its "baseUrl", as in {_EXAMPLE}.')
    host = _BY_ORIGIN.get(_origin(name, url))
    service = usual or host or Service(url)
    model = model or endpoint.default_model or service.default_model or ""
    if not model:
        raise UsageError(f"{name} has no default model. Name one, as in `--provider {name}/MODEL`.")
    variables = (endpoint.api_key_env,) if endpoint.api_key_env else service.keys
    headers = Headers(endpoint.headers, service.headers_variable if obeys_variables else None)
    headers.check(name)
    if headers.has_key and not endpoint.api_key_env and not any(map(_key, variables)):
        variables = ()
    vendor, max_output = host.vendor if host else None, endpoint.max_output_tokens or service.max_output
    key_variable = _key_variable(name, variables)
    return Route(name, model, endpoint.type, url, vendor, key_variable, max_output, headers, window, prices)


def _endpoint(settings: Settings, name: str) -> Endpoint:
    for endpoint in settings.endpoints:
        if endpoint.name == name:
            return endpoint
    if settings.endpoints_fixed_by:
        permitted = ", ".join(endpoint.name for endpoint in settings.endpoints)
        raise UsageError(
            f"{settings.endpoints_fixed_by} does not permit the endpoint {name!r}. "
            + (f'In --provider, "provider" and "fallbacks", name only: {permitted}.' if permitted else "It lists none.")
        )
    if name in SERVICES:
        return Endpoint(name, "anthropic" if name == "anthropic" else "openai" if name == "openai" else "openai-compat")
    names = ", ".join(dict.fromkeys([*(endpoint.name for endpoint in settings.endpoints), *SERVICES]))
    raise UsageError(
        f"there is no endpoint named {name!r}. Write ENDPOINT/MODEL with one of: {names}; "
        f'or add it to "endpoints" in {settings.folders.config}/config.json.'
    )


def _origin(name: str, url: str) -> tuple[str, str]:
    """The scheme and host of an address that is fit to use. A bad one is not quoted: it may hold a password."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        usable = False
    if not usable:
        raise UsageError(
            f"the address of endpoint {name} must be http:// or https://, a host, and no user or password, "
            f'as in {_EXAMPLE}. Name a key with "apiKeyEnv".'
        )
    return parts.scheme, parts.netloc.lower()


def _key(variable: str) -> str:
    return os.environ.get(variable, "").strip()  # Keys read from files often end in a line break.


def _key_variable(name: str, variables: tuple[str, ...]) -> str | None:
    if not variables:
        return None
    found = next(filter(_key, variables), None)
    if not found:
        raise UsageError(f"{name} needs a key, and {variables[0]} is not set. Run `export {variables[0]}=...`.")
    if not all("!" <= char <= "~" for char in _key(found)):
        raise UsageError(f"{found} holds a space, a line break or another character that no key has. Set it again.")
    return found
