"""The gRPC encodings of A2A 1.0 and 0.3. Requires the extra `grpc`."""

from a2a_async.wire.grpc.codec import GrpcCodec, GrpcCodecV03

GRPC = GrpcCodec()
GRPC_03 = GrpcCodecV03()

GRPC_CODECS = {"grpc": GRPC, "grpc-0.3": GRPC_03}
"""The codecs by the names that `protocol=` and `protocols=` accept."""

__all__ = ["GRPC", "GRPC_03", "GRPC_CODECS", "GrpcCodec"]
