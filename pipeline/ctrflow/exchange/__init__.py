"""Encoded data in the layouts that other trainers read, and from them."""
