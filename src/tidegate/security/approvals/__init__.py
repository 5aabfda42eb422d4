"""Taint, held calls, and what people have decided about them."""
