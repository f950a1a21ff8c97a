"""Learnable Human Mesh Triangulation (Chun et al., WACV 2023): one mesh from calibrated views."""
