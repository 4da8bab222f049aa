"""The subcommands of `hbounds`. Each module has `main(arguments)`, giving the exit status."""
