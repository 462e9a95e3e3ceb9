"""The protocol buffer messages of the gRPC service, and the conversion of networks to and from them."""
