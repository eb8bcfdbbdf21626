"""A step of `fh` is the step that the data typically has, or else there is an error."""

import re

import numpy as np
import pandas as pd
import pytest
from pandas import offsets

from tests.helpers import forecaster, frame, panel
from ts_plugins.sktime._calendars import infer_grid

AHEAD = 12
FH = range(1, AHEAD + 1)


def quick(**arguments):
    return forecaster("PatchTST", 3, 2, n_epochs=0, **arguments)


def dates(freq, start="2018-01-01", periods=130, **options):
    return pd.date_range(start, periods=periods, freq=freq, **options)


def on(times):
    """A series on these times, whose index declares no `freq`."""
    return frame(len(times), "a").set_axis(pd.Index(list(times), dtype=times.dtype))


def replaced(times, row, time):
    return times.delete(row).append(pd.Index([time]).astype(times.dtype)).sort_values()


CALENDARS = {
    "semi-month starts": dates("SMS"),
    "semi-month ends": dates("SME"),
    "the 1st and the 16th": dates("SMS-16"),
    "six days": dates(offsets.CDay(weekmask="Mon Tue Wed Thu Fri Sat")),
    "Sunday to Thursday": dates(offsets.CDay(weekmask="Sun Mon Tue Wed Thu")),
    "three days a week": dates(offsets.CDay(weekmask="Mon Wed Fri")),
    "business days at 16:00": dates("B", "2018-01-01 16:00"),
    "office hours": dates("bh"),
    "early office hours": dates(offsets.BusinessHour(start="07:30", end="15:30"), periods=140),
    "zoned office hours": dates("bh", "2018-03-15").tz_localize("Europe/Berlin"),
    "a lunch break": dates(offsets.BusinessHour(start=["08:00", "13:00"], end=["12:00", "17:00"])),
    "shop hours": dates(offsets.CustomBusinessHour(weekmask="1111110", end="20:00"), periods=300),
    "the 30th": dates(pd.DateOffset(months=1, day=30), "2018-01-30"),
    "the 29th": dates(pd.DateOffset(months=1, day=29), "2018-01-29"),
    "business month ends": dates("BME"),
    "quarters": dates("QS-FEB"),
    "mid-quarter": dates(pd.DateOffset(months=3), "2000-02-15"),
    "years": dates("YE", "1900"),
    "fortnights": dates("2W"),
    "local midnights": dates("D", tz="America/New_York"),
    "weekly periods": pd.period_range("2018", periods=130, freq="W"),
    "unsigned": pd.Index(np.arange(130, dtype=np.uint64)),
    "years as integers": pd.Index(np.arange(1890, 2020)),
}


@pytest.mark.parametrize("kind", CALENDARS)
def test_a_calendar_is_kept_with_holes_and_in_a_panel(kind):
    times = CALENDARS[kind]
    past, holed = times[:-AHEAD], times[:-AHEAD].delete([7, 30, 31, 64])
    assert quick().fit(on(holed)).predict(FH).index.equals(times[-AHEAD:])
    fitted = quick().fit(panel([on(past), on(holed[5:-3])]))
    forecast = fitted.predict(FH)
    assert forecast.loc[0].index.equals(times[-AHEAD:])
    assert forecast.loc[1].index.equals(times[-AHEAD - 3 : -3])
    fitted.update(panel([on(times[-AHEAD : 1 - AHEAD])]), update_params=False)
    assert fitted.predict([1]).loc[0].index[0] == times[1 - AHEAD]


@pytest.mark.parametrize("kind", [k for k, times in CALENDARS.items() if times.dtype.kind == "M"])
@pytest.mark.parametrize("row", [0, 50, -1])
def test_one_stray_timestamp_is_named(kind, row):
    times = CALENDARS[kind]
    stray = times[row] + pd.Timedelta("7min")
    with pytest.raises(ValueError, match=rf"{re.escape(str(stray))}.*`freq`"):
        quick().fit(on(replaced(times, row, stray)))


STRAYS = {
    "2022-02-28": replaced(dates("MS"), 50, "2022-02-28"),
    "2018-03-06": replaced(dates("W"), 8, "2018-03-06"),
    "2018-03-03": dates("B").union(pd.DatetimeIndex(["2018-03-03"])),
    "2018-01-02 05:30": dates("h").union(pd.DatetimeIndex(["2018-01-02 05:30"])),
    "2018-03-25 22:00.*tz_convert": dates("D", tz="Europe/Berlin").tz_convert("UTC"),
    "2018-01-31.*to_period": dates("ME", periods=40).union(dates("MS", "2021-05")),
    "2018-02-28.*to_period": dates("2MS", periods=60).union(dates("2ME", "2018-02", 59)),
    "has 103": replaced(pd.Index(np.arange(0, 500, 5)), 20, 103),
}


@pytest.mark.parametrize("shown", STRAYS)
def test_a_timestamp_off_the_typical_step_is_named(shown):
    with pytest.raises(ValueError, match=shown):
        quick().fit(on(STRAYS[shown]))


@pytest.mark.parametrize("freq", ["W", "MS"])
def test_dates_that_wander_around_a_step_are_not_read_as_daily(freq):
    wander = pd.to_timedelta(np.random.default_rng(0).integers(-1, 2, 130), "D")
    with pytest.raises(ValueError, match="off the grid"):
        quick().fit(panel([on(dates(freq) + wander)] * 2))


@pytest.mark.parametrize(
    "members",
    [
        [dates(f"W-{day}") for day in ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")],
        [dates("W-MON"), dates("W-THU", periods=90)],
        [dates("h"), dates("h", "2018-01-01 00:20")],
        [dates("QS-JAN"), dates("QS-FEB")],
        [dates("D", "1990"), dates("D", "2020")],
    ],
    ids=["every weekday", "two weekdays", "minutes", "quarters", "decades apart"],
)
def test_members_keep_their_own_phase(members):
    y, X = panel([on(times[:-2]) for times in members]), panel([on(times) for times in members])
    forecast = quick().fit(y, X).predict([1, 2])
    for member, times in enumerate(members):
        assert forecast.loc[member].index.equals(times[-2:])


@pytest.mark.parametrize("other", ["W", "MS"])
def test_a_member_with_a_longer_step_needs_freq(other):
    y = panel([on(dates("D")), on(dates(other, periods=20))])
    with pytest.raises(ValueError, match=r"series 1.*`freq`"):
        quick().fit(y)
    assert len(quick(freq="D").fit(y).predict([1])) == 2


@pytest.mark.parametrize("freq", ["D", "h", "B", "MS"])
@pytest.mark.parametrize("share", [0.05, 0.2, 0.5, 0.8])
def test_a_sparse_series_keeps_its_step(freq, share):
    times = dates(freq, periods=1000)
    for seed in range(5):
        kept = times[np.random.default_rng(seed).random(1000) < share]
        assert kept[-1] + infer_grid(kept, None).step == kept[-1] + times.freq


def test_holidays_are_gaps_unless_freq_names_them():
    calendar = offsets.CDay(holidays=["2018-01-15", "2018-05-28", "2018-07-04"])
    y = on(pd.date_range("2018-01-02", "2018-07-03", freq=calendar))
    assert quick().fit(y).predict([1]).index[0] == pd.Timestamp("2018-07-04")
    assert quick(freq=calendar).fit(y).predict([1]).index[0] == pd.Timestamp("2018-07-05")


def test_opening_times_that_pandas_cannot_express_need_freq():
    times = dates("30min", periods=500)
    y = on(times[times.indexer_between_time("09:00", "16:30")])
    with pytest.raises(ValueError, match=r"16:30.*freq='30min'"):
        quick().fit(y)
    assert quick(freq="30min").fit(y).predict([1]).index[0] == y.index[-1] + times.freq


@pytest.mark.parametrize(
    "codes",
    [
        dates("MS").strftime("%Y%m"),
        dates("D").strftime("%Y%m%d"),
        dates("W").strftime("%G%V"),
        dates("MS", periods=11).strftime("%Y%m"),
    ],
    ids=["yyyymm", "yyyymmdd", "yyyyww", "one year"],
)
def test_dates_written_as_integers_are_refused(codes):
    y = on(codes.astype(int))
    with pytest.raises(ValueError, match=rf"{codes[0]}.*to_datetime"):
        quick().fit(y)
    assert quick(freq=1).fit(y).predict([1]).index[0] == y.index[-1] + 1


@pytest.mark.parametrize(
    ("times", "row", "typo"),
    [
        (dates("D"), -1, "2208-05-10"),
        (dates("D"), 0, "1018-01-01"),
        (dates("D", periods=1500), -1, "2023-02-08"),
        (dates("MS"), -1, "2082-10-01"),
        (dates("h"), 0, "2008-01-01"),
        (pd.period_range("2018-01", periods=60, freq="M"), -1, "2202-12"),
        (pd.Index(np.arange(1980, 2021)), -1, "2202"),
    ],
)
def test_a_mistyped_year_is_named_in_fit_and_in_update(times, row, typo):
    y, error = on(replaced(times, row, typo)), rf"{typo}.*NaN"
    with pytest.raises(ValueError, match=error):
        quick().fit(y)
    fitted = quick().fit(on(times))
    with pytest.raises(ValueError, match=error):
        fitted.update(y.iloc[[row]])
    assert fitted.cutoff[0] == times[-1]


def test_a_batch_with_a_mistyped_year_is_named():
    with pytest.raises(ValueError, match="2028-05-11"):
        quick().fit(on(dates("D", periods=1000).append(dates("D", "2028-05-11", 10))))


def test_an_outage_is_no_mistyped_year():
    fitted = quick().fit(on(dates("h")))
    fitted.update(on(dates("h", "2018-04-01", 1)), update_params=False)
    assert fitted.predict([1]).index[0] == pd.Timestamp("2018-04-01 01:00")


def test_an_update_names_its_own_stray_row():
    fitted = quick().fit(on(dates("W", periods=20)))
    with pytest.raises(ValueError, match=r"2018-05-23.*off the fitted grid"):
        fitted.update(on(dates("W-WED", "2018-05-23")))


def test_a_narrow_integer_index_does_not_wrap_around():
    y = on(pd.Index(np.arange(256, dtype=np.uint8)))
    assert quick().fit(y).predict([1, 2]).index.tolist() == [256, 257]


def test_one_row_is_enough_if_anything_shows_the_step():
    month = dates("MS", periods=1)
    for index, freq, step in [
        (panel([on(dates("MS")), on(month)]).index, None, offsets.MonthBegin()),
        (month, None, offsets.MonthBegin()),
        (on(month).index, "MS", offsets.MonthBegin()),
        (month.to_period("M"), None, offsets.MonthBegin()),
        (month.to_period("M"), "Q", offsets.QuarterBegin(startingMonth=10)),
        (pd.RangeIndex(0, 5, 5), None, 5),
    ]:
        assert infer_grid(index, freq).step == step
    with pytest.raises(ValueError, match="`freq`"):
        infer_grid(on(month).index, None)


@pytest.mark.parametrize(
    ("times", "freq"),
    [
        (dates("D"), "fortnight"),
        (dates("D"), 7),
        (dates("D"), "-1D"),
        (pd.RangeIndex(50), "D"),
        (dates("MS").to_period("M"), "D"),
    ],
)
def test_an_unsuitable_freq_is_refused_by_name(times, freq):
    with pytest.raises(ValueError, match="`freq` must be"):
        quick(freq=freq).fit(on(times))
