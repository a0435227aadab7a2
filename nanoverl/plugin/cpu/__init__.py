"""The CPU back end. A CPU run names `register` in VERL_USE_EXTERNAL_MODULES; a GPU run imports none of this."""
