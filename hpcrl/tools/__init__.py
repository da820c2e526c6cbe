"""Commands that work on any application's runs."""
