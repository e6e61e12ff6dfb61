"""Check, serve and measure models with a profile's release."""
