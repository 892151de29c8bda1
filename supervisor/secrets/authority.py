"""The certificate authority with which the edge ends TLS.

Guarantees: its key is made for one conversation and is never written to a disk. Its certificate is limited to the
secrets' hosts, and only the jails are told to trust it.
"""

import os
import re
import ssl
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from moh.policy.addresses import parse_host

# A kind of name that no constraint mentions would be unlimited. Nothing has these two.
_NOBODY = (x509.DNSName("invalid"), x509.IPAddress(ip_network("0.0.0.0/32")))
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)
_IN_JKS = re.compile(rb"\x00\x05X\.509(....)", re.DOTALL)  # What precedes each certificate: its type and its length.


def _is_address(host: str) -> bool:
    return parse_host(host)[1] == host


def _subject(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, text)])


class Authority:
    def __init__(self, hosts: Collection[str]) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _subject(f"moh, for conversation {os.urandom(4).hex()}")
        self._contexts: dict[str, ssl.SSLContext] = {}
        names = [x509.IPAddress(ip_network(host)) if _is_address(host) else x509.DNSName(host) for host in hosts]
        self._certificate = (
            self._draft(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
            .add_extension(x509.NameConstraints([*names, *_NOBODY], None), critical=True)
            .sign(self._key, SHA256())
        )
        self.pem = self._certificate.public_bytes(Encoding.PEM)

    def _draft(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now, serial = datetime.now(UTC), x509.random_serial_number()
        draft = x509.CertificateBuilder(self._name, subject, key.public_key(), serial)
        return (
            draft.not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=365))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )

    def context_for(self, host: str) -> ssl.SSLContext:
        """With which to answer a command as that host."""
        if host not in self._contexts:
            key = ec.generate_private_key(ec.SECP256R1())
            name = x509.IPAddress(ip_address(host)) if _is_address(host) else x509.DNSName(host)
            certificate = (
                self._draft(_subject("moh's edge"), key)
                .add_extension(x509.SubjectAlternativeName([name]), critical=False)
                .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
                .sign(self._key, SHA256())
            )
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(["http/1.1"])
            with open(os.memfd_create("certificate"), "wb", buffering=0) as file:  # ssl takes only a path.
                file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
                file.write(certificate.public_bytes(Encoding.PEM))
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
            self._contexts[host] = context
        return self._contexts[host]

    def java_store(self, cacerts: bytes, bundle: bytes) -> bytes:
        """A PKCS #12 trust store with all that a JDK's `cacerts` file and a PEM bundle hold."""
        found = x509.load_pem_x509_certificates(bundle)
        with suppress(ValueError):  # The bundle has the usual ones.
            if starts := list(_IN_JKS.finditer(cacerts)):
                parts = (cacerts[start.end() :][: int.from_bytes(start[1])] for start in starts)
                found += map(x509.load_der_x509_certificate, parts)
            else:
                found += pkcs12.load_key_and_certificates(cacerts, None)[2]
        named = [pkcs12.PKCS12Certificate(each, b"%d" % number) for number, each in enumerate(dict.fromkeys(found))]
        return pkcs12.serialize_java_truststore(named, NoEncryption())
