"""Threat models, and the attacks that give a robust risk its lower end."""
