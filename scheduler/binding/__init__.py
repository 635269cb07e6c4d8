"""The binding cycle: Permit, Bind and the commit, while the next scheduling cycles go on."""
