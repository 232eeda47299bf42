# Techniques that `automind` offers to a model, one for each improvement.
# Kinds: tabular, time series, text, image, audio.
# A technique is not offered for code that matches its `sign`, a regular expression.

- name: Cross-fitted target means
  sign: 'target_?(enc|mean)'
  kinds: [tabular]
  advice: Replace a category that has many values by its mean target, shrunk towards the overall mean. Compute each training row's value from other rows only, as scikit-learn's TargetEncoder does in fit_transform, or the model learns the leak.
- name: Counts of categories
  sign: 'value_counts|(count|freq\w*)_?enc'
  kinds: [tabular]
  advice: Add how often each value occurs, counted over the training and test rows together. Rarity is often a signal, and counting needs no labels.
- name: Pairs of categories
  kinds: [tabular]
  advice: Join the two or three most telling categorical columns into one key, and encode that by count and by target mean. Trees find such interactions slowly when both columns have many values.
- name: Ratios and differences
  kinds: [tabular]
  advice: Build the quantities that an expert would compute, such as price per area, debt over income or age at the time of sale. A tree needs many splits to imitate one division.
- name: Standing within a group
  kinds: [tabular]
  advice: For an important number, add its mean within a natural group (customer, shop, region), and each row's distance from that mean. What is normal in one group is extreme in another.
- name: Whole numbers as codes
  kinds: [tabular]
  advice: A column of whole numbers may be an identifier whose order means nothing. Give the model a categorical or target-encoded copy beside the number.
- name: Missing as a signal
  sign: 'isna\(\)\.(sum|astype)|add_indicator=True|MissingIndicator'
  kinds: [tabular]
  advice: Add a flag for each column that has gaps, and the count of gaps in the row. Look for stand-in values such as -1, 0 or 999 that really mean missing.
- name: Logarithm of a skewed target
  sign: 'log(1p)?\((np\.\w+\()?y\b|expm1'
  kinds: [tabular, time series]
  advice: When the target is positive with a long tail, fit log1p of it and convert back with expm1. This is exactly right for RMSLE. For RMSE, check that the downward bias doesn't cost more than it gains.
- name: A loss that matches the metric
  sign: 'huber|tweedie|poisson|regression_l1|absolute_?error'
  kinds: [tabular, time series]
  advice: Train on absolute error for MAE, and on Poisson or Tweedie loss for counts and amounts with many zeros. Huber loss is a middle way when a few targets are wild.
- name: Slow boosting with early stopping
  sign: 'early_stopping'
  kinds: [tabular]
  advice: Lower the learning rate to about 0.02, allow thousands of rounds, and stop on a validation split. Then train again on all rows, with a tenth more rounds.
- name: Stronger regularisation for small tables
  kinds: [tabular]
  advice: With a few thousand rows, use 4 to 12 leaves, sample a third of the columns for each tree, and require more rows in a leaf. Default boosting settings overfit at this size.
- name: Boosting on a linear model
  kinds: [tabular]
  advice: Fit a ridge or logistic model on one-hot and spline features, and give its cross-fitted predictions to the trees as a column. The linear model carries smooth and additive effects, and the trees correct it.
- name: Averaging over seeds
  sign: 'for \w*seed\w* in'
  kinds: [tabular, text, image, audio]
  advice: Train the same model three to five times with different seeds and row samples, and average the predictions. The gain is small but dependable, if the time allows it.
- name: Rank scaling for smooth models
  sign: 'QuantileTransformer'
  kinds: [tabular]
  advice: Before a neural network, an SVM or nearest neighbours, map each number to its quantile. Otherwise a few long-tailed columns decide every distance.
- name: Nearest neighbours as features
  sign: 'NearestNeighbors|KDTree'
  kinds: [tabular]
  advice: Add the mean target of each row's 5 and 50 nearest training rows, leaving the row itself out. It works best in a few meaningful dimensions, such as map coordinates.
- name: Rotated coordinates and distances
  sign: 'haversine'
  kinds: [tabular]
  advice: For latitude and longitude, add copies rotated by 30 and 60 degrees, and the distances to a few cluster centres. Trees can only cut along the axes that they are given.
- name: Monotone constraints
  sign: 'monoton\w+_(constraints|cst)'
  kinds: [tabular]
  advice: Where the direction of an effect is certain, such as a larger house costing more, tell the booster through monotone_constraints. It removes wiggles that fit only noise.
- name: Dropping columns that drift
  kinds: [tabular, time series]
  advice: Train a classifier to tell training rows from test rows. Remove, rank or detrend the columns that it relies on, because what was learned from them won't carry over.
- name: Calibrating probabilities
  sign: 'CalibratedClassifier|IsotonicRegression'
  kinds: [tabular, text, image, audio]
  advice: For log loss, fit one temperature on held-back rows, and keep probabilities away from 0 and 1. Don't reweight or resample the classes, which distorts them.
- name: Parts of structured strings
  kinds: [tabular]
  advice: Codes, names and addresses often pack several facts together. Split out the prefix, the title, the number and the length, and treat each as a column.
- name: Ordered categories as numbers
  kinds: [tabular]
  advice: Map grades such as poor, fair, good and excellent to their order. The numbers can then be summed into an overall quality, or multiplied with a size.
- name: Pruning weak columns
  kinds: [tabular]
  advice: On a wide table, add a few shuffled copies of columns, fit once, and drop each real column that matters less than the copies. Then fit again on what is left.

- name: Calendar parts
  sign: 'day_?of_?week|weekday'
  kinds: [time series, tabular]
  advice: From each date take the weekday, month, day of the year and hour, and whether it is a weekend or the end of a month. Trees can't find a weekly rhythm in a raw timestamp.
- name: Distance to holidays
  sign: 'holiday'
  kinds: [time series]
  advice: Mark public holidays, the days until the next and since the last, and bridge days between a holiday and a weekend. pandas.tseries.holiday has rules for the moving ones.
- name: Lags that respect the horizon
  sign: '\.shift\('
  kinds: [time series]
  advice: Use past targets only at lags that will be known when the forecast is made. For a horizon of four weeks the shortest honest lag is four weeks, in training too.
- name: Rolling summaries
  sign: '\.(rolling|ewm)\('
  kinds: [time series]
  advice: Add the mean, median and spread over a short and a long past window, and the ratio of the two means. Shift first, so that a window never holds its own row.
- name: Removing the trend
  sign: 'detrend|polyfit'
  kinds: [time series]
  advice: Trees can't predict beyond the targets that they saw. Fit a line or a damped trend first, boost on what is left, and add the trend back.
- name: Fourier terms
  sign: 'sin\(2'
  kinds: [time series]
  advice: Describe a yearly or daily cycle by the sine and cosine of its first three to five harmonics. A linear model then gets smooth seasons from a handful of columns.
- name: Weighting recent rows
  sign: 'half_?life|recency'
  kinds: [time series]
  advice: Give rows weights that halve with age, or drop the oldest. Declare the half-life in SPACE, because its best value depends on how fast the series changes.
- name: Predicting a ratio to a baseline
  kinds: [time series]
  advice: Divide the target by a simple forecast, such as the recent median for that weekday, and model the ratio. Series of very different sizes can then share one model.
- name: One model for all series
  kinds: [time series]
  advice: Pool many short series, with each one's identity and typical level as features. They lend each other the seasonal shape that none shows clearly alone.
- name: Setting aside abnormal periods
  kinds: [time series]
  advice: Find stretches such as outages, strikes or sold-out days, and drop or down-weight them. Otherwise they leak into lags and seasonal means.

- name: Character n-grams
  sign: 'analyzer=.char'
  kinds: [text]
  advice: Add TF-IDF of runs of two to five characters within words, beside the word features. They survive misspellings, endings and languages without spaces.
- name: Word pairs with damped counts
  sign: 'sublinear_tf=True'
  kinds: [text]
  advice: Use single words and pairs, with sublinear_tf and a minimum of two documents. Keep the stop words, since "not good" differs from "good".
- name: Class ratios as weights
  kinds: [text]
  advice: Multiply each term by the log of how much likelier it is in one class than in the other, and then fit a linear model. It is hard to beat on short opinions.
- name: Dense topics for trees
  sign: 'TruncatedSVD'
  kinds: [text]
  advice: Reduce TF-IDF to 50 to 200 columns with TruncatedSVD before giving it to trees or joining it with other columns. Trees handle wide sparse input badly.
- name: Features of style
  kinds: [text]
  advice: Measure the length, the share of capitals, digits and punctuation, the sentence length and the variety of words. TF-IDF normalises these away, yet they tell of author and quality.
- name: Marking negation
  kinds: [text]
  advice: Prefix the few words after "not", "never" or "no", up to the next punctuation. A bag of words can then give them their own weights.
- name: Tidying markup
  kinds: [text]
  advice: Strip HTML, and replace links, user names and numbers by one token each. Shorten letters that repeat more than twice. Keep emoticons and exclamation marks.
- name: The opening and the ending apart
  kinds: [text]
  advice: Vectorise the title or first sentence, and the last sentence, apart from the body. Writers put their verdict there, and a long middle drowns it.
- name: Likeness between two texts
  kinds: [text]
  advice: When a row holds two texts, add their TF-IDF cosine, their share of common words and the difference in length. The relation is the signal, more than either text.
- name: A pretrained text encoder
  sign: 'AutoModel|SentenceTransformer'
  kinds: [text]
  advice: If a transformer and its weights are available, mean-pool its token vectors and fit a linear model on them. Average that with a TF-IDF model, because their errors differ.

- name: Frozen image features
  sign: 'num_classes=0'
  kinds: [image]
  advice: If a pretrained network is available, pass each image through it once, and fit a linear model on the pooled output. With little data or no GPU this beats training from nothing.
- name: Fine-tuning in two stages
  kinds: [image]
  advice: Train only the new head for an epoch, and then the whole network at a tenth of the rate, with warm-up and cosine decay. A random head would otherwise wreck the pretrained weights.
- name: Augmentation that keeps the label
  kinds: [image]
  advice: Apply small random crops, flips and colour changes, but only those that leave the answer the same. Aerial and microscope images can be turned freely. Digits and text can't be mirrored.
- name: Averaging over flipped copies
  kinds: [image]
  advice: Predict on each test image and on a few of its flips or shifts, and average. It needs no training.
- name: Growing the image size
  kinds: [image]
  advice: Train most epochs on small images, and the last few at full size. Early epochs learn coarse shapes, and cost a quarter as much at half the width.
- name: Mixing examples and softening labels
  sign: 'mixup|label_smoothing'
  kinds: [image, audio]
  advice: Train on weighted averages of two examples and of their labels, or smooth the labels by about 0.1. Both curb overconfidence when some labels are wrong.
- name: Cropping to the subject
  kinds: [image]
  advice: Trim empty borders and centre the object before resizing, and pad to keep its proportions. The same number of pixels then shows more of what matters.
- name: Gradients and colour histograms
  kinds: [image]
  advice: With no deep-learning library, describe each image by histograms of gradient direction in a grid of cells, and of colour. Fit an SVM on those.
- name: Overlap loss and clean-up for masks
  kinds: [image]
  advice: For segmentation add a Dice term to the pixel loss. Afterwards choose the threshold and the smallest region to keep on validation images.
- name: Evening out the lighting
  sign: 'clahe|equalize'
  kinds: [image]
  advice: Standardise each image by its own mean and spread, or subtract a blurred copy. The model then can't tell the cameras apart in place of the classes.

- name: Log-mel spectrograms
  sign: 'mel_?spec|log_?mel'
  kinds: [audio]
  advice: Resample all clips to one rate, and take 64 to 128 mel bands in decibels, with a hop of about 10 ms. Any image model can then be used.
- name: Summaries of cepstral features
  sign: 'mfcc'
  kinds: [audio]
  advice: Describe a clip by the mean, spread and extremes of about 20 MFCCs and of their changes. With boosted trees or an SVM this is a quick baseline that needs no GPU.
- name: Masking bands and moments
  kinds: [audio]
  advice: During training, blank a few random frequency bands and stretches of time in each spectrogram. The model stops leaning on a single cue.
- name: Windows of long recordings
  kinds: [audio]
  advice: Train on short random windows, and at test time pool over overlapping ones. Take the maximum when the sound is brief, and the mean when it lasts.
- name: Adding background noise
  kinds: [audio]
  advice: Mix in quiet stretches from other recordings, and vary the gain and the start. Otherwise the model learns the microphone and the place.
- name: Keeping only the useful band
  kinds: [audio]
  advice: Limit the spectrogram to the frequencies where the source lives, and subtract each band's median over time. Steady hum goes, and the resolution is spent on the signal.
- name: Trimming silence and levelling
  kinds: [audio]
  advice: Cut silence from both ends, and scale each clip to the same loudness. Keep the original loudness and length as features, in case they matter.
- name: Pretrained audio features
  kinds: [audio]
  advice: If a pretrained audio encoder is available, pool one of its middle layers over time and fit a linear model. Validate by speaker or recording, or the score will flatter.
