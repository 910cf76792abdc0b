"""The bracket task: rules, sampling, tokens and users' strings. Knows nothing about models."""
