"""The `tuned` engine: a head and adapters on a pretrained model, whose lower layers run once."""
