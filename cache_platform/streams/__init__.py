"""What the two updaters share: taking batches from a topic, checkpoints and dead letters. No Sunbird rules."""
