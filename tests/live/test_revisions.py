"""A past that is revised, a state that is not the journal's, and the journal's report."""

import pytest

from tests.live.desk import DAYS, ODD, TRADED
from tests.live.runs import PRICES

NEXT, LAST = TRADED + 1, TRADED + 8
SYMBOL = "^GSPC"


def scaled(rows, factor, first=0, stop=None, columns=PRICES):
    rows = rows.copy()
    rows.loc[(rows["symbol"] == SYMBOL) & rows["time"].isin(DAYS[first:stop]), columns] *= factor
    return rows


@pytest.mark.parametrize(("days_late", "digits"), [(1, 12), (3, 2)])
def test_a_dividend_that_is_adjusted_late_is_paid_once_on_the_position_that_it_found(
    either, days_late, digits, tmp_path
):
    desk, traded = either, TRADED
    while abs(held := desk.rows("fill").query("symbol == @SYMBOL")["units"].sum()) < 1:
        traded += 1
        assert desk.call(desk.upto(traded))["new_bars"]
    stop, last = traded + days_late, traded + 8
    dividend = 0.02 * desk.upto(traded).query("symbol == @SYMBOL")["close"].iloc[-1]
    desk.call(scaled(desk.upto(stop), 0.98, traded))
    never = desk.copy(tmp_path / "never", desk.capsys)
    never.call(scaled(desk.upto(stop + 1), 0.98, traded))
    adjusted = scaled(desk.bars, 0.98)
    adjusted.loc[adjusted["time"] < DAYS[traded], PRICES] = adjusted[PRICES].round(digits)
    assert "booked with its next bar" in desk.call(adjusted[adjusted["time"] < DAYS[stop]])["warnings"][0]
    desk.call(adjusted[adjusted["time"] <= DAYS[stop]])
    gain = desk.rows("equity")["equity"].iloc[-1] - never.rows("equity")["equity"].iloc[-1]
    assert gain == pytest.approx(held * dividend, rel=0.02)
    # Neither the same adjustment again nor the raw prices again book anything more.
    for rows in (adjusted[adjusted["time"] < DAYS[last]], scaled(desk.upto(last + 1), 0.98, traded)):
        assert not [one for one in desk.call(rows)["warnings"] if "changed" in one]
    (detail,) = desk.rows("dividend")["detail"]
    assert float(detail.split()[0]) == pytest.approx(held * dividend, rel=0.005)


def test_lots_stay_whole_through_adjustments(together):
    desk = together
    for stop, factor in ((NEXT + 1, 0.99), (LAST, 0.99 * 0.973)):
        answer = desk.call(scaled(desk.upto(stop), factor))
    units = [*desk.rows("fill")["units"], *desk.rows("order")["units"], *answer["decisions"][0]["units"].values()]
    assert units == [round(one) for one in units]
    assert answer["decisions"][0]["units"][SYMBOL] == desk.rows("fill").query("symbol == @SYMBOL")["units"].sum()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda rows: scaled(rows, 1.001, TRADED - 1), "The close of ^GSPC"),
        (lambda rows: scaled(rows, 1.01, TRADED - 9, TRADED - 8, ["high"]), "The high of ^GSPC"),
        (lambda rows: scaled(rows, 1.01, TRADED - 9, TRADED - 5), "Earlier bars that have changed too: 3."),
        (lambda rows: scaled(rows, 2, TRADED - 1, columns=["volume"]), "The volume of ^GSPC"),
        (lambda rows: rows.drop(index=TRADED - 3), "is no longer in the file"),
    ],
)
def test_a_changed_bar_is_reported_once_with_no_new_one_and_the_journal_stands(alone, change, said):
    before = alone.text
    (warning,) = alone.call(change(alone.upto(TRADED)))["warnings"]
    assert said in warning
    assert (alone.call(None)["warnings"], alone.text) == ([], before)


def test_a_state_and_a_journal_that_do_not_belong_together_are_refused(either):
    desk, files = either, [either.run / "paper" / name for name in ("state.json", "journal.csv")]
    (state, journal), (old_state, old_journal) = files, [file.read_bytes() for file in files]
    desk.call(desk.upto(LAST))
    new_state, new_journal = (file.read_bytes() for file in files)
    lines = new_journal.splitlines(keepends=True)
    for content in (old_journal, b"", b"a,b\n1,2\n", b"".join(lines[:2] + lines[3:])):
        journal.write_bytes(content)
        assert "do not belong together" in desk.refusal(desk.upto(LAST + 1))
        assert (state.read_bytes(), journal.read_bytes()) == (new_state, content)
    state.write_bytes(old_state)
    journal.write_bytes(new_journal)
    assert f"delete the journal's rows after {DAYS[TRADED - 1].isoformat()}" in desk.refusal(None)
    journal.write_bytes(old_journal)
    desk.call(desk.upto(LAST))
    assert journal.read_bytes() == new_journal


def test_the_report_follows_the_journal_and_no_symbol_forges_a_line(together, whole_report):
    desk, report = together, together.run / "paper" / "report.html"
    rows = scaled(desk.upto(LAST), 1.001, TRADED - 1, TRADED)
    extra = rows[rows["symbol"] == ODD[1]].assign(symbol="<script>\nnote: forged")
    rows = rows.merge(extra, "outer")
    assert desk.status(rows) == 0
    printed, page = desk.capsys.readouterr().out, report.read_text()
    equity, fill = desk.rows("equity")["equity"].iloc[-1], desk.rows("fill").iloc[-1]
    for text in (f"{equity:,.2f}", f"{fill['price']:,.8g}", "The close of ^GSPC", "&lt;script&gt;", "<svg"):
        assert text in page
    assert "<script>" not in page
    for command in ("predict", "data"):
        assert desk.status(None, command=command) == 0
        printed += desk.capsys.readouterr().out
    assert "forged" in printed
    assert not [line for line in printed.splitlines() if line.startswith(("warning: forged", "note: forged"))]
    assert "\x1b" not in printed
    desk.refusal(rows.to_csv(index=False)[:-30])
    assert "The last call was refused" in report.read_text()
    assert "The close of ^GSPC" in report.read_text()
