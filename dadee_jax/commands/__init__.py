"""What the `dadee` subcommands do, apart from their flags."""
