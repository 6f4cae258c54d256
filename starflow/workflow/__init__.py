"""Steps, the plugins that add them, and running a list of them."""
