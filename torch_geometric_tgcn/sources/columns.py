"""Turns a table's columns into numbers, each by its dtype."""
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import OneHotEncoder

from .merge import Block

# Chinese, Japanese and Thai put no spaces between words. So each of their
# characters is a token, as is each mark of punctuation.
UNSPACED = '\u0e00-\u0eff\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef'
HASHER = HashingVectorizer(
    token_pattern=rf'[^\s!-/:-@\[-`{{-~{UNSPACED}]+|\S', ngram_range=(1, 2),
    n_features=2**20, binary=True, norm=None)
NUMERAL = r'[-+$€£ ]*\d[-+\d.,:/ TZe]*[%$€£ ]*'
MAX_TEXTS = 100_000  # So many rows of a column choose its words.
KINDS = {
    **dict.fromkeys(['integer', 'floating', 'mixed-integer-float', 'decimal',
                     'boolean'], 'numbers'),
    **dict.fromkeys(['datetime64', 'datetime', 'date', 'period'], 'dates'),
    **dict.fromkeys(['timedelta64', 'timedelta'], 'durations'),
    'categorical': 'categories', 'string': 'text'}


class Column(NamedTuple):
    """``known`` has the range of the values, the categories, or the hashes of
    the words. ``familiar`` is the share of the fitted rows that it covers."""
    name: str
    kind: str
    known: list[Any]
    familiar: float

    @staticmethod
    def of(cells: pd.Series, max_width: int) -> 'Column':
        """Of categories and words, it keeps the most common that recur."""
        kind, known = kind_of(cells) or 'numbers', []
        if kind == 'categories':
            known = _most_common(_categories(cells), max_width)
        elif kind == 'text':
            cells = cells.sample(min(len(cells), MAX_TEXTS), random_state=0)
            if cells.dropna().str.fullmatch(NUMERAL).mean() > 0.8:
                raise ValueError(
                    f"The column {cells.name!r} holds text that looks like "
                    f"numbers or dates, such as {cells.dropna().iloc[0]!r}. "
                    f"Convert it with 'pd.to_numeric' or 'pd.to_datetime'. If "
                    f"these are codes, use astype('category')")
            known = _most_common(pd.Series(_words(cells).indices), max_width)
        elif np.isfinite(values := _numbers(cells, kind)[:, 0]).any():
            values = values[np.isfinite(values)]
            known = [float(values.min()), float(values.max())]
        column = Column(str(cells.name), kind, known, 1.0)
        return column._replace(familiar=column.encode(cells)[1])

    def check(self, cells: pd.Series, owner: str) -> None:
        if (kind := kind_of(cells)) not in (self.kind, None):
            raise ValueError(
                f"In the {owner}, the column {self.name!r} holds {kind} "
                f"(dtype {cells.dtype}), but the model was fitted on "
                f"{self.kind}. Convert it, or read it with the fit's dtype")

    def encode(self, cells: pd.Series) -> tuple[Block, float]:
        """Also returns the share of the cells that look familiar."""
        if self.kind not in ('categories', 'text'):
            block = _numbers(cells, self.kind)
            low, high = self.known or (-np.inf, np.inf)
            is_familiar = (low <= block[:, 0]) & (block[:, 0] <= high)
        else:
            block = csr_array((len(cells), 0))
            if self.known and self.kind == 'text':
                block = _words(cells)[:, self.known]
            elif self.known:
                encoder = OneHotEncoder(categories=[self.known],
                                        handle_unknown='ignore')
                block = csr_array(encoder.fit_transform(
                    _categories(cells).to_numpy()[:, None]))
            is_familiar = np.diff(block.indptr) > 0
        return block, float(is_familiar.mean()) if len(cells) else 1.0


def kind_of(cells: pd.Series) -> str | None:
    """``None`` if all cells are blank, as pandas then cannot tell."""
    if cells.isna().all():
        return None
    found = pd.api.types.infer_dtype(cells.dropna())
    if found not in KINDS:
        raise ValueError(
            f"The column {cells.name!r} holds values of the kind '{found}'. "
            f"Give all its cells one type: numbers, dates, categories or "
            f"text. A vector needs a column for each of its numbers")
    return KINDS[found]


def as_name(value: Any) -> str:
    """A blank cell turns a column's 7 into 7.0, which is the same category."""
    is_whole = isinstance(value, float | np.floating) and value % 1 == 0
    return str(int(value) if is_whole else value)


def _most_common(values: pd.Series, limit: int) -> list[Any]:
    counts = values.value_counts().sort_index()
    return sorted(counts[counts > 1].nlargest(limit).index.tolist())


def _categories(cells: pd.Series) -> pd.Series:
    """A gap is a category too."""
    codes, values = pd.factorize(cells)
    return pd.Series(np.array([*map(as_name, values), ''], object)[codes],
                     dtype=object)


def _words(cells: pd.Series) -> csr_array:
    codes, texts = pd.factorize(cells)
    texts = pd.Series([*texts, ''], dtype=object).str.normalize('NFKC')
    return csr_array(HASHER.transform(texts))[codes]


def _numbers(cells: pd.Series, kind: str) -> np.ndarray:
    """A date gives its time, and its place in the year, week and day."""
    if cells.isna().all():
        return np.full((len(cells), 4 if kind == 'dates' else 1), np.nan)
    parts = [cells]
    if kind == 'durations':
        parts = [pd.to_timedelta(cells).dt.total_seconds()]
    elif kind == 'dates':
        dates = (cells.dt.start_time if isinstance(cells.dtype, pd.PeriodDtype)
                 else pd.to_datetime(cells))
        since = pd.to_datetime(dates, utc=True) - pd.Timestamp(0, tz='UTC')
        parts = [since.dt.total_seconds(), dates.dt.day_of_year,
                 dates.dt.day_of_week, dates.dt.hour + dates.dt.minute / 60]
    return np.column_stack([part.to_numpy(float, na_value=np.nan)
                            for part in parts])
