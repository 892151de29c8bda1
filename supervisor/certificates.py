"""Whose certificates to trust: the same as curl on this machine, whichever build of Python runs moh."""

import os
import re
import ssl
from collections.abc import Iterable
from contextlib import suppress

import certifi

# Where Debian, Fedora, SUSE and Alpine keep theirs, with any that an administrator has added.
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
SYSTEM_FOLDER = "/etc/ssl/certs"
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----", re.ASCII)
_MAX_BUNDLE = 8 << 20


def system_bundle() -> str:
    """certifi's serves a machine with no store, such as a slim container."""
    return next(filter(os.path.isfile, SYSTEM_BUNDLES), None) or certifi.where()


def trusted() -> ssl.SSLContext:
    """Raises OSError if a variable names a file that cannot be used."""
    # Not create_default_context(): from Python 3.13 it refuses the loosely made certificates of many companies.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    bundle = os.environ.get("SSL_CERT_FILE") or os.environ.get("CURL_CA_BUNDLE") or None
    folder = os.environ.get("SSL_CERT_DIR") or None
    if not (bundle or folder):
        bundle, folder = system_bundle(), SYSTEM_FOLDER
    context.load_verify_locations(bundle, folder)
    return context


def read_all(paths: Iterable[str]) -> str:
    """The certificates in these files, each once, and nothing else that the files hold."""
    found = []
    for path in filter(os.path.isfile, paths):
        with suppress(OSError), open(path, encoding="latin-1") as file:
            found += _CERTIFICATE.findall(file.read(_MAX_BUNDLE))
    return "".join(f"{certificate}\n" for certificate in dict.fromkeys(found))
