"""One delivery, signed in two formats: `Vouch-Signature` and Standard Webhooks."""

import hmac
import secrets
from base64 import b64decode, b64encode

SECRET_PREFIX = "whsec_"


def new_secret() -> str:
    return SECRET_PREFIX + b64encode(secrets.token_bytes(32)).decode()


def signed_headers(secret: str, message_id: str, unix_s: int, body: bytes) -> dict[str, str]:
    """The first format's key is the secret as text. The second's is the bytes that it encodes."""
    timed = b"%d.%s" % (unix_s, body)
    vouch = hmac.digest(secret.encode(), timed, "sha256")
    key = b64decode(secret.removeprefix(SECRET_PREFIX))
    standard = hmac.digest(key, b"%s.%s" % (message_id.encode(), timed), "sha256")
    return {
        "Vouch-Signature": f"t={unix_s},v1={vouch.hex()}",
        "webhook-id": message_id,
        "webhook-timestamp": str(unix_s),
        "webhook-signature": f"v1,{b64encode(standard).decode()}",
    }
