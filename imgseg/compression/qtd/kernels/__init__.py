"""The inner loops of the .qtd codec. Those named `code_…` both encode and decode."""
