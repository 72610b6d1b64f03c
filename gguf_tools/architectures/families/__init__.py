"""One file for each family of models. The registry finds the `FAMILIES` of every file here."""
