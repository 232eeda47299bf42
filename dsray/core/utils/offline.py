"""The environment variables that keep libraries from calling out."""

# Unless told, it fetches price lists from GitHub and loads any .env that it finds.
LITELLM = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_OFFLINE_MODE": "true", "LITELLM_MODE": "PRODUCTION"}
# It imports LiteLLM to price a trace.
MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""} | LITELLM
