"""The person's proxy variables."""

import os


def for_host(host: str) -> dict[str, str]:
    """Their values by scheme, with `all` and `no`. Empty if `no_proxy` leaves out this host, which may have a port."""
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return {}
    # Imported late: it is slow to load, and most people have no proxy.
    from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

    proxies = getproxies_environment()
    return {} if proxy_bypass_environment(host, proxies) else proxies
