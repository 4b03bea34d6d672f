"""One file a method: its losses and pure update steps."""
