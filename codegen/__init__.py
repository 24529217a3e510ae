"""kernstamp's generator: a manifest in, kernel sources out. Its interface is the command line."""
