"""What surrounds the pipeline's stages: forecasts, preflight, promotion and detached builds."""
