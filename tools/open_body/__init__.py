"""Builds the open body from Anny: python -m tools.open_body MOCAP_FOLDER."""
