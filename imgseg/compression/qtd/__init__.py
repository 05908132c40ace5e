"""The .qtd codec, which docs/qtd-format.md specifies."""
