"""Encryption at rest of the private data in any store."""

from a2a_async.stores.encryption.registry import EncryptionKeyError, open_with_keys
lazy from a2a_async.stores.encryption.store import EncryptedStore

__all__ = ["EncryptedStore", "EncryptionKeyError", "open_with_keys"]
