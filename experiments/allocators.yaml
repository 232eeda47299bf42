# Optuna against simpler rules. With all recipes and five folds, the drafts would use up so short a run,
# and the allocator would have next to nothing to decide.
only: [ames-prices, hpc-jobs, telco-churn, train-ridership]
time: 30s
seeds: [0, 1, 2]
strategies:
  optuna: &quick {strategy: auto, recipes: [lightgbm, linear, stacked, kernel], folds: 3}
  greedy: {<<: *quick, allocator: greedy, late_focus: false}
  round-robin: {<<: *quick, allocator: round_robin, late_focus: false}
  rank: {<<: *quick, allocator: rank, late_focus: false}
  # Other ways to use Optuna
  no-focus: {<<: *quick, late_focus: false}
  no-cost: {<<: *quick, late_focus: false, cost_aware: false}
  no-pruner: {<<: *quick, late_focus: false, branch_patience: 1000}
baseline: [optuna]
