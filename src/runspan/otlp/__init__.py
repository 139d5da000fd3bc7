"""The OpenTelemetry protocol: encoding, sending and decoding."""
