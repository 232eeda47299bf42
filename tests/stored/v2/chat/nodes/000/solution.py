# %% Cell 2
import pandas as pd
rows = pd.read_csv('inputs/train.csv')
print(len(rows))
