"""Authenticated encryption with a list of keys. The frame layout is part of the stored format.

A frame is a marker, a key id, a nonce, the ciphertext's length, and AES-256-GCM-SIV ciphertext. Frames may be
concatenated with each other and with plaintext, as journal records are.
"""

import logging
import os
import struct
from collections.abc import Sequence

from a2a_async.errors import require_extra
from a2a_async.stores.encryption.registry import EncryptionKeyError

with require_extra("encryption"):
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

logger = logging.getLogger(__name__)

_MARKER = b"\xc1a2aenc\x01"  # The first byte begins no UTF-8 character and no MessagePack value.
_KEY_ID_SIZE = 8
_NONCE_SIZE = 12
_HEADER = struct.Struct(f">{len(_MARKER)}s{_KEY_ID_SIZE}s{_NONCE_SIZE}sI")
_MIN_KEY_LENGTH = 32


class Cipher:
    """Encrypts with the first of `keys`, and decrypts with any of them.

    Raises:
        TypeError: If `keys` is not a list of strings or bytes.
        ValueError: If `keys` is empty or a key is too short. No message quotes a key.
    """

    def __init__(self, keys: Sequence[str | bytes]) -> None:
        if isinstance(keys, str | bytes) or not all(isinstance(key, str | bytes) for key in keys):
            raise TypeError("encryption_keys must be a list of strings or bytes, with the newest key first")
        if not keys:
            raise ValueError("encryption_keys must have at least one key; pass None for no encryption")
        self._algorithms = dict(_derive_key(key, index) for index, key in enumerate(keys))
        self._primary_id = next(iter(self._algorithms))
        self.key_ids = [key_id.hex() for key_id in self._algorithms]

    def encrypt(self, plaintext: bytes, context: str) -> bytes:
        """Return one frame. It decrypts only with the same `context`, so it cannot be moved to another task."""
        nonce = os.urandom(_NONCE_SIZE)
        ciphertext = self._algorithms[self._primary_id].encrypt(nonce, plaintext, context.encode())
        return _HEADER.pack(_MARKER, self._primary_id, nonce, len(ciphertext)) + ciphertext

    def decrypt(self, data: bytes, context: str) -> bytes:
        """Return `data` with each frame replaced by its plaintext.

        Raises:
            EncryptionKeyError: If a frame needs another key, or has been modified.
        """
        pieces = []
        offset = 0
        while (frame_start := data.find(_MARKER, offset)) >= 0:
            pieces.append(data[offset:frame_start])
            plaintext, offset = self._decrypt_frame(data, frame_start, context)
            pieces.append(plaintext)
        return b"".join([*pieces, data[offset:]])

    def uses_primary_key(self, data: bytes) -> bool:
        return data.startswith(_MARKER + self._primary_id)

    def _decrypt_frame(self, data: bytes, start: int, context: str) -> tuple[bytes, int]:
        """Return the plaintext of the frame at offset `start`, and the offset of its end."""
        try:
            _, key_id, nonce, length = _HEADER.unpack_from(data, start)
            end = start + _HEADER.size + length
            return self._algorithms[key_id].decrypt(nonce, data[start + _HEADER.size : end], context.encode()), end
        except KeyError:
            message = f"The stored {context} needs the key {key_id.hex()}, which is not among encryption_keys"
        except InvalidTag, struct.error:
            message = f"The stored {context} failed authentication: it is corrupt or was modified"
        logger.error("%s", message)  # The engine treats the exception as a passing outage.
        raise EncryptionKeyError(message)


def _derive_key(key: str | bytes, index: int) -> tuple[bytes, AESGCMSIV]:
    """Return the id and the algorithm of `key`. Whitespace around a text key, as from a file, is not part of it."""
    secret = key.encode() if isinstance(key, str) else key
    secret = secret.strip() if secret.isascii() else secret
    if len(secret) < _MIN_KEY_LENGTH:
        raise ValueError(
            f"encryption_keys[{index}] has {len(secret)} bytes and needs at least {_MIN_KEY_LENGTH}. "
            "Generate a key with: openssl rand -base64 32"
        )
    material = HKDF(SHA256(), _KEY_ID_SIZE + 32, salt=None, info=b"a2a_async store encryption 1").derive(secret)
    return material[:_KEY_ID_SIZE], AESGCMSIV(material[_KEY_ID_SIZE:])
