from support.static_programs import main, run  # noqa: F401
