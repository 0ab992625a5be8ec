"""What vendors call their columns, in the languages of their exports."""

import functools
import re
import unicodedata
from collections.abc import Iterable

from foxrl.data.bars import FACTOR, FUNDING, MULTIPLIER, SPREAD

# Within a role, an earlier name beats a later one. "when" covers dates, times of day and both together.
_NAMES = {
    "when": """
        datetime date open_time time_open candle_date_time_utc time_stamp trade_date trading_date trade_time ts_event
        gmt_time local_time time
        date_utc time_utc utc_time datetime_utc timestamp_utc date_gmt time_gmt utc open_date time_period_start
        start_time start_date window_start bar_time date_and_time price_date observation_date
        market_date quote_date dates trading_day day dt ts t unix unix_time unix_timestamp epoch timestamp_ms
        begin snapped_at start period month week dlycaldt datadate dt_yyyymmdd dt_yymmdd time_hhmmss time_hhmm
        trad_dt start_at minute mts ch_timestamp
        datum data fecha tarih dato päivä päivämäärä ngày tanggal dátum дата ημερομηνία تاريخ التاريخ
        日期 交易日期 日付 日付け 年月日 日時 날짜 일자 วันที่
        zeit uhrzeit zeitstempel heure hora ora czas godzina tijd tid saat hour время 时间 時間 時刻 시간 시각
    """,
    "symbol": """
        symbol ticker ts_code ticker_symbol trading_symbol sym tic pair instrument stock_code code secid permno isin ric
        stock asset security contract coin name company s instrument_name tckr_symb ch_symbol index_name
        símbolo symbole simbolo ativo papel walor тикер 股票代码 证券代码 代码 代碼 銘柄コード コード 종목코드
    """,
    "open": """
        open open_price opening_price opening price_open px_open o first open_prc dly_open opn_pric ch_opening_price
        open_index_value 24h_open prcod
        eröffnung eröffn eröffnungskurs erster erster_kurs ouverture ouv apertura abertura otwarcie öppen öppning
        öppningskurs åpning åbning avaus openingskoers açılış pembukaan mở mở_cửa otevření nyitó
        открытие откр цена_открытия 开盘 开盘价 開盤 開盤價 開市 始値 시가 오픈 ราคาเปิด άνοιγμα سعر_الفتح
    """,
    "high": """
        high high_price highest_price highest price_high px_high day_high h hi max maximum ask_hi dly_high hgh_pric
        ch_trade_high_price high_index_value 24h_high prchd
        hoch höchstkurs tageshoch höchst plus_haut haut máximo máxima máx massimo najwyższy maks hoog hoogste högst
        högsta høy høj ylin yüksek tertinggi cao cao_nhất
        максимум макс 最高 最高价 最高價 高 高値 고가 สูงสุด υψηλό عالي
    """,
    "low": """
        low low_price lowest_price lowest price_low px_low day_low l lo min minimum bid_lo dly_low lw_pric
        ch_trade_low_price low_index_value 24h_low prcld
        tief tiefstkurs tagestief tiefst plus_bas bas mínimo mínima najniższy laag laagste lägst lägsta lav alin düşük
        terendah thấp thấp_nhất
        минимум мин 最低 最低价 最低價 低 安値 저가 ต่ำสุด χαμηλό منخفض
    """,
    "close": """
        close close_price closing_price closing price_close close_last px_close c dly_close cls_pric ch_closing_price
        closing_index_value prccd
        schluss schlusskurs clôture clot fermeture cierre fechamento chiusura zamknięcie slot slotkoers stängning
        stängningskurs slutkurs sluttkurs kapanış penutupan đóng_cửa záró
        закрытие закр цена_закрытия 收盘 收盘价 收盤 收盤價 收市 終値 종가 ราคาปิด
        last last_price px_last latest ltp trade_price settle settlement settlement_price
        zuletzt letzter letzter_kurs dernier último ostatnio laatste senaste siste sidste viimeisin şimdi terakhir
        lần_cuối ล่าสุด 현재가 τελευταίο اخر_سعر
        price prices prc dly_prc kurs cours precio preço prezzo koers fiyat цена
    """,
    "adj_close": """
        adj_close adjusted_close close_adj close_adjusted adj_close_price adjusted_close_price adjusted adj_price
        adjusted_price cierre_ajustado fechamento_ajustado clôture_ajustée cours_de_clôture_ajusté
        chiusura_aggiustata adj_schluss bereinigter_schlusskurs 調整後終値 修正後終値 수정종가
    """,
    "volume": """
        volume vol v real_volume base_volume total_volume volume_traded traded_volume px_volume volume_from
        shares_traded total_traded_quantity no_of_shares candle_acc_trade_volume total_volumes dly_vol
        tot_trd_qty ttl_trd_qnty ttl_tradg_vol ch_tot_traded_qty accumulated_trading_volume last_traded_volume
        number_of_shares cshtrd volume_quantidade quantidade tick_volume tick_vol tick_qty total_ticks
        stück stücke stuecke volumen volumi wolumen wol volym volum hacim hac kl khối_lượng
        объём 成交量 交易量 成交股數 出来高 거래량 ปริมาณ όγκος الحجم
    """,
}
# Columns that mean something only together.
_PARTS = {
    "year": "year yr yyyy jahr année año ano anno год 年 년",
    "month": "month mon mo monat mois mes mese месяц 月 월",
    "day": "day dd tag jour día giorno день 日 일",
    "hour": "hour hr hh stunde heure hora час 时 時",
    "minute": "minute minuto минута 分",
    "second": "second sec sekunde seconde segundo секунда 秒",
    "up": "up up_volume up_vol",
    "down": "down down_volume down_vol",
}
# Columns that say something about a bar, without being part of it.
_HINTS = {
    "factor": "adj_factor adjust_factor adjustment_factor cum_adj_factor 复权因子",
    "previous_close": """
        pre_close prev_close previous_close prior_close prev_close_price prvs_clsg_pric ch_previous_cls_price
        vortag fechamento_anterior cierre_anterior 前收盘 前收盘价 昨收 昨收价 前日終値
    """,
    "change": """
        retx ret dly_retx dly_ret return pct_chg pct_change p_change change% %change %chg chg% var%
        涨跌幅 涨跌幅% 등락률
    """,
    "contract": "contract contract_month contract_code delivery_month expiry expiry_date expiration expiration_date",
    "finished": "complete completed confirm confirmed is_closed is_complete is_final finished",
    "dividend": """
        dividend dividends div_cash div_amt dividend_amount cash_dividend cash_dividends ex_dividend dly_ord_div_amt
        dividende dividendo dividendos дивиденды 分红 派息 配当 配当金
    """,
    "gains": "capital_gains",
    "split": """
        split splits split_ratio stock_split stock_splits split_factor split_coefficient cfacpr ajexdi 分割比率
    """,
    "delisting": "dlret del_ret delisting_return delisting_ret delist_return delist_ret",
    "unadjusted_close": """
        unadjusted_close unadj_close close_unadj close_unadjusted unadjusted_price unadjusted raw_close close_raw
        actual_close
    """,
    "multiplier": "multiplier contract_multiplier point_value big_point_value contract_size 合约乘数",
    "funding": f"funding funding_rate funding_rates last_funding_rate {FUNDING} 资金费率",
    "bid": "bid bid_price best_bid px_bid dly_bid",
    "ask": "ask ask_price best_ask px_ask dly_ask offer",
    "price_factor": FACTOR,
    "half_spread": SPREAD,
    "size": "size qty quantity amount trade_size last_size",  # of a tick
}
# The hints that a series keeps as they are.
STATED_BY_ROLE = {"price_factor": FACTOR, "funding": FUNDING, "half_spread": SPREAD, "multiplier": MULTIPLIER}
_SIDE = re.compile(r"(?i)(bid|ask|mid)(.+)|(.+?)(bid|ask|mid)\W*")
# A remark after the name: a unit or zone in brackets, a currency, or the help text that Yahoo's pages put there.
_REMARK = re.compile(r"\s*[(\[（].*|[ _](?:in )?(?:USD|EUR|GBP|usd|eur)$|(?<=Close)\s*(?:Close|Adjusted close) price.*")
_VOLUME_IN_UNITS = re.compile(r"(?i:volume)[ _]([A-Z0-9]{3,6})")
_SECOND_CHOICE = 1000


def key(name: str) -> str:
    """A name without case, accents, spaces, punctuation or Alpha Vantage's numbering."""
    plain = unicodedata.normalize("NFKD", re.sub(r"^\s*\d[a-z]?\. ", "", name).casefold().replace("ı", "i"))
    return "".join(character for character in plain if character.isalnum() or character == "%")


_RANKS = {
    key(name): (role, rank) for role, names in _NAMES.items() for rank, name in reversed(list(enumerate(names.split())))
}
PART_OF = {key(name): part for part, names in _PARTS.items() for name in names.split()}
_HINT_OF = {key(name): hint for hint, names in _HINTS.items() for name in names.split()}


@functools.lru_cache(maxsize=4096)
def meaning(name: str) -> tuple[str, int] | None:
    """The role that a column's name suggests, and its rank among that role's names: lower is better."""
    if found := _RANKS.get(key(name)):
        return found
    if found := _RANKS.get(key(_REMARK.sub("", name))):
        return None if "%" in name else (found[0], found[1] + _SECOND_CHOICE)
    if (match := _VOLUME_IN_UNITS.fullmatch(name.strip())) and not re.search("MA|AVG", match[1]):
        return "volume", _SECOND_CHOICE
    return None


def role_of(name: str) -> str | None:
    found = meaning(name)
    return found[0] if found else None


@functools.lru_cache(maxsize=4096)
def hint_of(name: str) -> str | None:
    return _HINT_OF.get(key(name))


def is_known(name: str) -> bool:
    return meaning(name) is not None


def has_close(names: Iterable[str]) -> bool:
    return any(role_of(name) in ("close", "adj_close") for name in names)


def split_side(name: str) -> tuple[str, str] | None:
    """A price's name and its side of the book, from BidHigh, closeAsk or Open (Bid)."""
    match = None if key(name) in _RANKS else _SIDE.fullmatch(name)
    if not match:
        return None
    field, side = (match[2] or match[3]).strip(" ._:/|-(["), match[1] or match[4]
    return (field, side) if _is_field(field, side) else None


def split_name(name: str) -> tuple[str, str] | None:
    """A price's name and its qualifier, from AAPL.Open, Close_MSFT or BidHigh."""
    if sided := split_side(name):
        return sided
    splits = []
    for gap in re.finditer(r"[ ._:/|-]+", name):
        left, right = name[: gap.start()], name[gap.end() :]
        splits += [(field, rest) for field, rest in ((left, right), (right, left)) if rest and _is_field(field, rest)]
    return max(splits, key=lambda split: len(split[0]), default=None)


def _is_field(field: str, rest: str) -> bool:
    found = _RANKS.get(key(field))
    return (
        found is not None
        and found[0] not in ("when", "symbol")
        and (len(field) > 1 or field.islower() or len(rest) < 2)
    )
