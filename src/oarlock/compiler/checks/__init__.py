"""Checks of compiled calls that the user can switch on."""
