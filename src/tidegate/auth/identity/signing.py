"""Derives the ES256 keys that sign the gateway's JWTs."""

from typing import TYPE_CHECKING

from tidegate.core.wire.codec import Object

if TYPE_CHECKING:
    from joserfc.jwk import ECKey

ALGORITHM = "ES256"


def derive_signing_key(material: bytes) -> "ECKey":
    """Derive a P-256 key from 32 secret bytes. The same bytes always give the same key."""
    # These are slow to import, and most gateways sign nothing.
    from cryptography.hazmat.primitives.asymmetric import ec
    from joserfc.jwk import ECKey

    # 31 bytes are always below the order of the curve.
    scalar = int.from_bytes(material[:31]) + 1
    return ECKey.import_key(ec.derive_private_key(scalar, ec.SECP256R1()))


def public_jwk(key: "ECKey", key_id: str) -> Object:
    return dict(key.as_dict(private=False, kid=key_id, use="sig", alg=ALGORITHM))
