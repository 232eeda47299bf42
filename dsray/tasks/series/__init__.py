"""Recognises a forecasting task, and cuts its backtests."""
