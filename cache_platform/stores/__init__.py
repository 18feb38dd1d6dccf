"""Cassandra, Redis, Kafka, Delta Lake and HTTP. No rule of Sunbird's belongs here."""
