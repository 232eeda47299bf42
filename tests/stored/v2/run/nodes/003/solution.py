import lightgbm


def fit(X, y, context):
    columns = list(X.select_dtypes(["number", "category"]))
    classifies = context.problem in ("binary", "multiclass")
    kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
    model = kind(n_estimators=13, verbose=-1, n_jobs=1, random_state=1)

    def prepare(rows):
        return rows[columns].set_axis(range(len(columns)), axis=1)

    model.fit(prepare(X), y)
    return lambda rows: (model.predict_proba if classifies else model.predict)(prepare(rows))
