# Copy this folder to agents/dsray-agent in MLE-bench, which takes the image's name from the folder's.
dsray: &recipes
  start: dsray-agent/start.sh
  dockerfile: dsray-agent/Dockerfile
  env_vars: &limits
    TIME_LIMIT_SECS: 86400
    STEP_LIMIT: 500

dsray/openai:
  <<: *recipes
  kwargs_type: argparse
  kwargs:  # flags of `dsray run`
    model: gpt-6.2-sol
    max-cost: 20
  env_vars:
    <<: *limits
    OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
