"""Paddle's private names, as far as real projects use them. `layout_table` says which modules offer them."""

_reports_its_effects = True
