"""Coinbase's API credentials: a short-lived token for each request, bound to its address."""

import secrets
from base64 import b64decode
from collections.abc import Generator, Mapping

import httpx
import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from ledger.clock import Clock
from ledger.days import SECOND_MS
from ledger.errors import UsageError

ID_VARIABLE = "CDP_API_KEY_ID"
SECRET_VARIABLE = "CDP_API_KEY_SECRET"
TOKEN_VALID_S = 120
_SEED_BYTES = 32  # Coinbase's Ed25519 secret is the seed, then the public key


class CoinbaseAuth(httpx.Auth):
    def __init__(self, key_id: str, secret: str, clock: Clock) -> None:
        self._key_id, self._key, self._clock = key_id, _private_key(secret), clock

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        now = self._clock() // SECOND_MS
        claims = {
            "iss": "cdp",
            "sub": self._key_id,
            "aud": ["cdp_service"],
            "nbf": now,
            "exp": now + TOKEN_VALID_S,
            "uris": [f"{request.method} {request.url.netloc.decode()}{request.url.path}"],
        }
        algorithm = "EdDSA" if isinstance(self._key, Ed25519PrivateKey) else "ES256"
        header = {"kid": self._key_id, "nonce": secrets.token_hex(16)}
        token = jwt.encode(claims, self._key, algorithm, header)
        request.headers["Authorization"] = f"Bearer {token}"
        yield request


def coinbase_auth(environ: Mapping[str, str], clock: Clock) -> CoinbaseAuth | None:
    key_id, secret = (environ.get(name, "").strip() for name in (ID_VARIABLE, SECRET_VARIABLE))
    if bool(key_id) != bool(secret):
        raise UsageError(f"Set both {ID_VARIABLE} and {SECRET_VARIABLE}, or neither.")
    return CoinbaseAuth(key_id, secret, clock) if key_id else None


def _private_key(secret: str) -> Ed25519PrivateKey | EllipticCurvePrivateKey:
    try:
        if secret.startswith("-----"):
            # Coinbase's key file is JSON, so a copied key often holds its line breaks as \n.
            key = load_pem_private_key(secret.replace("\\n", "\n").encode(), password=None)
            if isinstance(key, Ed25519PrivateKey | EllipticCurvePrivateKey):
                return key
        elif len(pair := b64decode(secret, validate=True)) == 2 * _SEED_BYTES:
            return Ed25519PrivateKey.from_private_bytes(pair[:_SEED_BYTES])
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    raise UsageError(
        f"{SECRET_VARIABLE} is neither an Ed25519 secret in base64 nor an ECDSA key in PEM. "
        "Copy it whole from Coinbase's key file."
    )
