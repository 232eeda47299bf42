"""Runs scikit-learn's estimator checks on both estimators: `python experiments/estimator_checks.py`.

Each check fits several times, so it takes about ten minutes.
"""

import ray
from sklearn.utils.estimator_checks import check_estimator

import dsray

if __name__ == "__main__":
    ray.init("local", include_dashboard=False)  # one start for all fits
    options = {"max_nodes": 1, "recipes": "linear", "folds": 2, "workers": 1}
    for estimator in (dsray.Classifier(**options), dsray.Regressor(**options)):
        results = check_estimator(estimator, on_fail=None, on_skip=None)
        print(
            f"{type(estimator).__name__}: {sum(one['status'] == 'passed' for one in results)} of {len(results)} passed"
        )
        for result in (one for one in results if one["status"] != "passed"):
            print(f"  {result['status']}: {result['check_name']}: {str(result['exception'])[:200]!r}", flush=True)
