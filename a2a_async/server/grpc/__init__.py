"""The gRPC front end, on grpc.aio. Requires the extra `grpc`."""
